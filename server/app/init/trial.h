// The last step of `init`: the data are read again as the draft says, which shows whether it is right and what it
// lacks.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <string>
#include <vector>

#include "app/config/config.h"
#include "app/init/series_signs.h"
#include "app/init/survey.h"

namespace tidemill {

class Trial {
 public:
  // `model` must outlive it.
  explicit Trial(const ModelConfig& model) : model_(model), inputs_(model.learner.schema.inputs) {}

  absl::Status Read(const std::string& path);
  void Read(const std::vector<HeardMessage>& messages);

  // Reports what was read, and settles `resample`, `aggregate`, `cyclic` and the horizon. An error if nothing could be
  // read or, unless the user wants to `merge` them, if a series seems to be several.
  absl::Status Conclude(bool merge, Findings& findings);

 private:
  struct Device {
    std::string name;
    Nanos newest = kNoTime;
    size_t samples = 0;
    std::vector<SeriesPoints> series;  // by input; the first of its readings
  };

  void Take(const Sample& sample);
  // Whether `shows` holds for most of the input's series.
  template <typename Sign>
  bool Mostly(size_t input, Sign shows) const;
  absl::Status CheckApart(const Findings& findings) const;
  void Report(Findings& findings) const;
  void ProposeKinds(Findings& findings) const;
  void ProposeRhythm(Findings& findings) const;
  bool partial() const;

  const ModelConfig& model_;
  const Texts& inputs_;
  std::vector<Device> devices_;
  absl::flat_hash_map<std::string, size_t> index_;
  size_t read_ = 0, skipped_ = 0, late_ = 0, values_ = 0, kept_ = 0;
  bool more_devices_ = false;  // than are followed
  bool stated_times_ = false;
  Nanos first_ = kNever, last_ = kNoTime;
  std::string first_problem_, fault_;
};

}  // namespace tidemill
