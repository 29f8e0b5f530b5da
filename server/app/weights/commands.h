#pragma once

#include <absl/status/status.h>

#include <string>

namespace tidemill {

struct ExportArgs {
  std::string config;
  std::string model;
  std::string checkpoint;  // a file; empty for the newest in the data_dir
  std::string output;
  std::string format = "safetensors";  // or "word2vec"
};
absl::Status RunExport(const ExportArgs& args);

struct ImportArgs {
  std::string file;
  std::string config;
  std::string model;
  std::string output;  // a checkpoint to write; empty for the data_dir
};
absl::Status RunImport(const ImportArgs& args);

}  // namespace tidemill
