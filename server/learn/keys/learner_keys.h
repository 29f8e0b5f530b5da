// The keys of [models.NAME], [models.NAME.network] and [models.NAME.training]. A new key is a member of its options
// struct and an entry here. Rules that span several keys are in Check(const LearnerOptions&).
#pragma once

#include "learn/keys/key.h"
#include "learn/options.h"

namespace tidemill::keys {

// The keys that say what a sample and its answer are, and so decide the model's kind.
void VisitSchemaKeys(Schema& schema, Visitor visit);
// The others, which depend on `options.schema`.
void VisitLearnerKeys(LearnerOptions& options, Visitor visit);

}  // namespace tidemill::keys
