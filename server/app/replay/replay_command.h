#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

namespace tidemill {

struct ReplayArgs {
  std::vector<std::string> files;
  std::string config;
  std::string model;
  std::string output;  // empty or "-" for standard output
  std::string output_format;
  std::string report;       // an HTML file
  std::string incidents;    // a JSON Lines file, or "-"
  std::string labels;       // a file of labels by id, or events
  std::string label_delay;  // as LabelDelay::Parse takes it
  std::string tensorboard;  // a folder
  // Files of values known ahead.
  std::vector<std::string> ahead;
  int epochs = 1;
  int shuffle = 0;    // samples in the buffer; 0 keeps their order
  bool sort = false;  // whether the rows are taken in the order of their times
  bool save = false;  // whether the model comes from, and goes to, the data_dir

  std::vector<std::string> report_times, report_devices;  // what the report draws; none for its own choice
};

// Runs a model over files as if their rows came live, and writes a result for each row.
absl::Status RunReplay(const ReplayArgs& args);

}  // namespace tidemill
