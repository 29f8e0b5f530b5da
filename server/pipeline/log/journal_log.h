#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "learn/learner.h"
#include "pipeline/log/sample_log.h"
#include "pipeline/options.h"
#include "store/data_dir.h"
#include "store/journal.h"

namespace tidemill {

// A log that writes each command to `journal` before it queues it. When the queue is full the journal is the spool,
// and a thread refills the queue from it; the same thread recovers the records after `applied`. All that is given by
// reference must outlive the log.
absl::StatusOr<std::unique_ptr<SampleLog>> MakeJournalLog(const std::string& model, const BatchOptions& options,
                                                          DataDir& data_dir, Journal& journal, uint64_t applied,
                                                          Doorbell& worker);

// Applies the records after `applied` at once, for a caller that keeps no journal itself. Returns the new position.
// The learner is left with the limits that they were written under.
absl::StatusOr<uint64_t> CatchUp(const std::string& model, Journal& journal, uint64_t applied, Learner& learner);

}  // namespace tidemill
