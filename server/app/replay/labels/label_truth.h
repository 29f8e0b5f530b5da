#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/sample.h"
#include "learn/options.h"

namespace tidemill {

// What a file of labels says of each row in the end, however late the model hears of it. Of two labels for the same id
// or event, the later in the file holds.
class LabelTruth {
 public:
  using Values = std::vector<double>;

  explicit LabelTruth(const LearnerOptions& options);

  void Add(const Label& label);

  // Each is empty if there is none. Own is the label by id, or else the one that the row `brought`.
  std::span<const double> Own(const std::string& device, const std::string& id, std::span<const double> brought) const;
  std::span<const double> ByEvent(const std::string& device, Nanos time) const;
  std::span<const double> by_default() const { return default_; }

  // By device and time, without those that were withdrawn.
  const std::map<std::string, std::map<Nanos, Values>>& events() const { return events_; }

 private:
  const Nanos within_;
  Values default_;
  absl::flat_hash_map<std::pair<std::string, std::string>, Values> by_id_;
  std::map<std::string, std::map<Nanos, Values>> events_;
};

}  // namespace tidemill
