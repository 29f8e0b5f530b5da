// What workers store in partitions and tell each other.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"
#include "base/random.h"
#include "base/result.h"
#include "base/sample.h"
#include "base/status.h"
#include "learn/state/compatibility.h"

namespace tidemill::cluster {

// The first byte of each.
inline constexpr uint8_t kWireVersion = 1;
// That of Archive which those messages are in. They outlive an upgrade, and workers of two releases exchange them.
inline constexpr uint32_t kWireFormat = 1;
// No text begins with a byte up to this, so a stray message does not pass for a later release's.
inline constexpr uint8_t kLastWireVersion = 8;

template <typename T>
std::string Encode(T&& message) {
  std::string bytes(1, kWireVersion);
  Archive::Writing(bytes, kWireFormat)(message);
  return bytes;
}

template <typename T>
bool Decode(std::string_view bytes, T& message) {
  if (!bytes.starts_with(kWireVersion)) return false;
  Archive archive = Archive::Reading(bytes.substr(1), kWireFormat);
  archive(message);
  return archive.ok() && archive.at_end();
}

// The same for two workers only if their weights and results have the same columns.
inline uint64_t ShapeOf(const LearnerOptions& options) { return StableHash(Encode(Compatibility::Of(options))); }

// As ShapeOf, and only if their results also have the same quantiles. With none it is ShapeOf, which is what workers
// that know of no quantiles send and expect.
inline uint64_t AnswerShapeOf(const LearnerOptions& options) {
  std::vector<double> levels = options.schema.quantiles;
  return ShapeOf(options) + (levels.empty() ? 0 : StableHash(Encode(levels)));
}

// In a partition: commands that one worker was sent over gRPC, as the journal has them.
struct Calls {
  void Transfer(Archive& archive) {
    archive(session, first, settled, inputs, categories, records);
    if (archive.reading() ? !archive.at_end() : !known_ahead.empty()) archive(known_ahead);
  }

  uint64_t session = 0;  // where the answers go
  uint64_t first = 0;    // the number of the first; a session counts its own, in each partition
  uint64_t settled = 0;  // no number below this waits for an answer
  std::vector<std::string> inputs, categories;
  std::vector<std::string> records;
  // Only if the records are of values known ahead, so that releases without those can read all others.
  std::vector<std::string> known_ahead;
};

// In a partition: MQTT messages of QoS 1.
struct Relayed {
  struct Entry {
    void Transfer(Archive& archive) { archive(sequence, time, too_large, subject, payload); }

    uint64_t sequence = 0;  // this and the time are from kMqttStream
    Nanos time = 0;
    bool too_large = false;  // so the payload is left out
    std::string subject, payload;
  };

  void Transfer(Archive& archive) { archive(entries); }

  std::vector<Entry> entries;
};

// The quantiles follow the upper ends, in the same list. A worker that knows of no quantiles can thus still read the
// Answer, and tell its caller at once that the shape is not its own.
inline void TransferUpperAndQuantiles(Archive& archive, Result& result) {
  const size_t ends = result.values.size();
  if (!result.quantiles.empty()) result.upper.resize(ends, kMissing);
  const size_t count = archive.Count(result.upper.size() + result.quantiles.size(), sizeof(double));
  if (archive.reading()) {
    result.upper.resize(std::min(count, ends));
    result.quantiles.resize(count - result.upper.size());
  }
  archive.Each(result.upper);
  archive.Each(result.quantiles);
}

inline void Transfer(Archive& archive, Result& result) {
  auto outcome = static_cast<uint8_t>(result.outcome);
  archive.Within(outcome, 0, kOutcomeNames.size() - 1);
  result.outcome = static_cast<Outcome>(outcome);
  // A forecast has no class, and workers that know of no staleness take any negative one for none.
  constexpr int kStale = -2;
  int chosen = result.stale ? kStale : result.predicted_class;
  archive(result.time, result.model_step, result.loss, result.anomaly, chosen, result.row_time);
  result.stale = chosen == kStale;
  result.predicted_class = std::max(chosen, -1);
  archive(result.device, result.id, result.reason, result.inputs, result.alert, result.values, result.lower);
  TransferUpperAndQuantiles(archive, result);
  archive(result.forecast_times, result.row_inputs);
  result.next_tokens.resize(archive.Count(result.next_tokens.size(), 16));
  for (NextToken& token : result.next_tokens) archive(token.word, token.id, token.probability);
}

// To one of Calls, to a Question, or with no number for those who watch.
struct Answer {
  void Transfer(Archive& archive) {
    archive(partition, number, shape, loss);
    auto code = static_cast<uint8_t>(status.code());
    std::string text = Message(status);
    archive(code, text);
    status = {static_cast<absl::StatusCode>(code), text};
    results.resize(archive.Count(results.size(), 64));
    for (Result& result : results) cluster::Transfer(archive, result);
    labels.resize(archive.Count(labels.size(), 8));
    for (LabelAnswer& label : labels) {
      auto outcome = static_cast<uint8_t>(label.outcome);
      archive.Within(outcome, 0, kLabelOutcomeNames.size() - 1);
      label.outcome = static_cast<LabelOutcome>(outcome);
      archive(label.samples, label.reason);
    }
  }

  uint32_t partition = 0;  // for the fleet's stream, which every worker answers, its number plus the worker's
  uint64_t number = 0;
  uint64_t shape = 0;
  absl::Status status;
  double loss = kMissing;
  std::vector<Result> results;
  std::vector<LabelAnswer> labels;
};

// Roughly the most that one result takes in an Answer.
inline size_t ResultBytes(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const size_t numbers = (schema.kind().standalone ? 0 : 2 * schema.inputs.size()) + 2 * schema.outputs() +
                         schema.predicted_numbers() + schema.horizon;
  return 1024 + sizeof(double) * numbers + size_t{288} * options.top_k;
}

// For a device's latest result.
struct Question {
  void Transfer(Archive& archive) {
    archive(session, number, device, top_k);
    if (archive.reading() ? archive.at_end() : what_if.empty()) return;
    archive(known_ahead);
    what_if.resize(archive.Count(what_if.size(), 12));
    for (KnownValues& row : what_if) archive(row.time, row.values);
  }

  uint64_t session = 0, number = 0;
  std::string device;
  int32_t top_k = 0;
  std::vector<KnownValues> what_if;
  std::vector<std::string> known_ahead;  // names the values of `what_if`, and is sent only with it
};

// For answers that have not come. NATS does not store them, so they go with a server that is lost.
struct Recall {
  void Transfer(Archive& archive) { archive(session, partition, numbers); }

  uint64_t session = 0;
  uint32_t partition = 0;
  std::vector<uint64_t> numbers;
};

}  // namespace tidemill::cluster
