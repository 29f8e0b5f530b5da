#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "learn/options.h"
#include "learn/roles.h"
#include "learn/stats.h"

namespace tidemill {

// One model, as its owner holds it. Unless rehearsal is put off, the results depend only on the options and the order
// of samples, labels and resets, not on when Flush, Drain or a query is called.
class Learner : public Streaming,
                public Watching,
                public Surveying,
                public Batches,
                public Weights,
                public Limited,
                public MovingDevices,
                public Snapshots {
 public:
  static absl::StatusOr<std::unique_ptr<Learner>> Create(const LearnerOptions& options);
  // On a back end made from BackendOptionsFor(options).
  static std::unique_ptr<Learner> Create(const LearnerOptions& options, std::unique_ptr<Backend> backend);

  // Whether an error came from the back end, after which only answered() and ReadStats may be called.
  virtual bool failed() const = 0;
  // Fills `stats`, reusing its memory.
  virtual void ReadStats(LearnerStats& stats) const = 0;
};

}  // namespace tidemill
