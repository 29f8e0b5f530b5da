#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "transport/served_model.h"

namespace tidemill {

// The models that requests can reach. To change some, a reload withdraws them, waits until nobody holds them, and
// publishes the new set. Requests for them wait meanwhile without a thread, so that the others go on. Thread-safe.
class ModelSet {
 public:
  explicit ModelSet(const std::vector<ServedModel>& models) { Publish(models); }

  // Those that are not withdrawn, in the configuration's order.
  std::vector<HeldModel> All() const;
  // The model called `name`, or with an empty name the only one. Unavailable while it is withdrawn.
  absl::StatusOr<HeldModel> Find(const std::string& name) const;
  // Calls `then` at once if no model is withdrawn, and otherwise from Publish. It must not block.
  void WhenSettled(std::function<void()> then);

  // The rest is for one thread. This returns whether every hold on these models was dropped before `deadline`, a
  // SteadyTime. Publish must follow either way.
  bool Withdraw(const std::vector<std::string>& names, Nanos deadline);
  // A model that is in the set and was not withdrawn stays as it is.
  void Publish(const std::vector<ServedModel>& models);

 private:
  struct Entry {
    std::string name;
    HeldModel held;  // null while it is withdrawn
    // How many of its publications are still held. After a Withdraw that ran out of time there can be two.
    std::shared_ptr<std::atomic<int>> in_use;
  };

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::vector<std::function<void()>> waiting_;
};

}  // namespace tidemill
