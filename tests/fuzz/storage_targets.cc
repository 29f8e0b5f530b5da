// These go in beneath the checksums, which would turn away all that a fuzzer makes.

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "pipeline/log/command_record.h"
#include "store/checkpoint.h"
#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

struct Unsent : Command {
  void OnDone() override {}
};

// Forecast, regress and classify of steps; then classify of text, and next_token.
constexpr int kKinds = 5;

// As small as can be, so that most bytes are structure.
LearnerOptions Options(int kind) {
  LearnerOptions options{.schema = {.model = "m",
                                    .task = static_cast<TaskKind>(kind < 3 ? kind : kind - 1),
                                    .inputs = {"a", "b"},
                                    .categories = {"c"}},
                         .threads = 1,
                         .device_expiry = 1,
                         .blend = false,
                         .label_within = 5,
                         .max_waiting = 9,
                         .network = {.hidden = 1, .vocabulary = 2, .embedding = 1},
                         .training = {.window = 3, .windows_per_step = 2, .rehearsal = 2, .rehearsal_buffer = 4}};
  if (kind == 0) options.schema.targets = {"b"};
  if (kind == 0) options.schema.horizon = 2;
  if (kind > 0 && kind < 4) options.schema.labels = {"y"};
  if (kind == 2 || kind == 3) options.schema.classes = {"0", "1"};
  if (kind < 3) return options;
  options.schema.sequence = kind == 3;
  options.schema.text = "note";
  options.network.vocabulary = 4;
  options.training.window = 1;
  options.training.negatives = options.context = 2;
  if (kind == 3) return options;
  options.schema.inputs.clear();
  options.schema.categories.clear();
  options.top_k = 2;
  return options;
}

std::unique_ptr<Learner> Make(const LearnerOptions& options) {
  return Learner::Create(options, MakeCpuBackend(BackendOptionsFor(options)).value());
}

void Exercise(Learner& learner, const Schema& schema, int first) {
  std::vector<Result> results(16);
  for (int i = first; i < first + 16; ++i) {
    Sample sample{.device = std::to_string(i % 3), .time = i, .values = {i % 5 * 1.0, i * 0.5}, .categories = {"x"}};
    sample.values.resize(schema.inputs.size());
    sample.categories.resize(schema.categories.size());
    if (schema.has_tokens()) sample.text = "a " + std::to_string(i % 4);
    if (!schema.labels.empty() && i % 2 == 0) sample.label = {i % 4 / 2.0};
    Expect(learner.Feed(sample, results[i - first]).ok());
  }
  Expect(learner.ApplyLabel({.device = "1", .time = first + 9, .values = {1}}).ok());
}

std::string SnapshotOf(Learner& learner) {
  std::string piece;
  Expect(learner.BeginSnapshot().ok() && !learner.ContinueSnapshot(1 << 20, piece).value());
  return piece;
}

absl::Status Restore(Learner& learner, const Compatibility& stored, std::string_view bytes) {
  return learner.Restore(stored, [&bytes, given = false](std::string& piece) mutable {
    piece = bytes;
    return !std::exchange(given, true);
  });
}

// Whatever it accepts must go on working, and be stored again. A first byte chooses the task.
void ReadSnapshot(std::string_view input) {
  if (input.empty()) return;
  const LearnerOptions options = Options(static_cast<uint8_t>(input[0]) % kKinds);
  const auto learner = Make(options);
  Compatibility stored = Compatibility::Of(options);
  if (input[0] % 2 != 0 && !options.schema.kind().sequence_network()) stored.inputs = {"gone", "a"};
  if (!Restore(*learner, stored, input.substr(1)).ok()) return;
  Exercise(*learner, options.schema, 16);
  learner->ResetDevice("0").IgnoreError();
  Expect(learner->Expire(9).ok() && learner->Expire(9).ok() && !SnapshotOf(*learner).empty());
}

void ReadHeader(std::string_view input) {
  InspectCheckpoint(1, AsFile(input));
  CheckpointHeader header;
  Archive::Reading(input)(header);
  Renamings::Between(header.compatibility, Compatibility::Of(Options(0))).IgnoreError();
}

void ReadJournalRecord(std::string_view input) {
  Unsent command;
  if (!ReadRecord(input, {}, command)) return;
  for (int kind = 0; kind < kKinds; ++kind) {
    const auto learner = Make(Options(kind));
    Apply(command, 0, command.weight(), *learner).IgnoreError();
    Expect(learner->Drain().ok());
  }
}

}  // namespace

std::vector<Target> StorageTargets() {
  std::vector<std::string> snapshots, records;
  for (char kind = 0; kind < 2 * kKinds; ++kind) {
    const LearnerOptions options = Options(kind % kKinds);
    const auto learner = Make(options);
    Exercise(*learner, options.schema, 0);
    snapshots.push_back(kind + SnapshotOf(*learner));
    Unsent command;
    command.kind = static_cast<Command::Kind>(kind % 8);
    for (int i = 0; i < 3; ++i)
      command.samples.Add() = {
          .device = "d", .time = i, .values = {1, 2}, .categories = {"x"}, .label = {1}, .text = "a b"};
    command.labels.Add() = {.device = "d", .id = "1", .values = {1}};
    WriteRecord(command, records.emplace_back());
  }
  std::string header;
  CheckpointHeader plain = CheckpointHeader::Of(Options(0), {}, 1);
  Archive::Writing(header)(plain);
  return {{"checkpoint", ReadSnapshot, snapshots},
          {"checkpoint-header", ReadHeader, {header, "TIDEMILL"}},
          {"journal-record", ReadJournalRecord, records}};
}

}  // namespace tidemill::fuzz
