#include "app/weights/weights_file.h"
#include "compute/reference/reference_backend.h"
#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

// Between them, they have every kind of tensor that is imported.
LearnerOptions Reader(TaskKind task) {
  LearnerOptions options{.schema = {.model = "m", .task = task, .sequence = true, .text = "note"}};
  if (task != TaskKind::kNextToken) options.schema.labels = {"y"};
  if (task == TaskKind::kRegress) options.schema.inputs = {"a"};
  if (task == TaskKind::kClassify) options.schema.classes = {"0", "1"};
  SetDefaults(options);
  options.blend = false;
  options.network = {.hidden = 1, .vocabulary = 3, .embedding = 1, .dense = {1}};
  options.training.rehearsal_buffer = 1;
  return options;
}

std::unique_ptr<Learner> Untrained(const LearnerOptions& options) {
  return Learner::Create(options, MakeReferenceBackend(BackendOptionsFor(options)).value());
}

std::string Exported(const LearnerOptions& options, Learner& learner) {
  std::string bytes;
  const auto append = [&](std::string_view part) {
    bytes += part;
    return absl::OkStatus();
  };
  Expect(WriteWeightsFile(options, learner.Export().value(), append).ok());
  return bytes;
}

}  // namespace

// Whatever is imported must answer, and be exported again.
std::vector<Target> WeightsTargets() {
  std::vector<Target> targets;
  for (const TaskKind task : {TaskKind::kRegress, TaskKind::kClassify, TaskKind::kNextToken}) {
    const LearnerOptions options = Reader(task);
    const auto run = [options](std::string_view input) {
      const absl::StatusOr<NamedWeights> weights = ReadWeightsFile(AsFile(input), options);
      const std::unique_ptr<Learner> learner = Untrained(options);
      if (!weights.ok() || !learner->Import(*weights).ok()) return;
      Sample sample{.values = std::vector<double>(options.schema.inputs.size())};
      sample.text = "a b";
      Expect(learner->Predict("d", {&sample, 1}).ok());
      Exported(options, *learner);
    };
    targets.push_back({std::string("weights_") + Name(task), run, {Exported(options, *Untrained(options))}});
  }
  return targets;
}

}  // namespace tidemill::fuzz
