#include "pipeline/log/command_record.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/status.h"

namespace tidemill {
namespace {

void Transfer(Archive& archive, Sample& sample) {
  archive(sample.time, sample.arrival);
  archive(sample.device, sample.id, sample.values, sample.categories, sample.label, sample.problem);
  archive(sample.text, sample.tokens);
}

// The bytes that Transfer would write, in one step and not fourteen.
void AppendSample(Sample& sample, Archive& archive) {
  if (!sample.categories.empty()) return Transfer(archive, sample);
  const auto each_list = [&](auto visit) {
    const auto all = [&](const auto&... lists) { (visit(lists), ...); };
    all(sample.device, sample.id, sample.values, std::string_view(), sample.label, sample.problem, sample.text,
        sample.tokens);
  };
  size_t size = sizeof sample.time + sizeof sample.arrival;
  each_list([&](const auto& list) { size += sizeof(uint32_t) + std::span(list).size_bytes(); });
  std::string& bytes = archive.output();
  bytes.resize(bytes.size() + size);
  char* at = bytes.data() + bytes.size() - size;
  const auto copy = [&](const void* data, size_t count) {
    at = static_cast<char*>(std::memcpy(at, data, count)) + count;
  };
  copy(&sample.time, sizeof sample.time);
  copy(&sample.arrival, sizeof sample.arrival);
  each_list([&](const auto& list) {
    const auto count = static_cast<uint32_t>(list.size());
    copy(&count, sizeof count);
    if (count > 0) copy(list.data(), std::span(list).size_bytes());
  });
}

void Transfer(Archive& archive, Label& label) {
  archive(label.time, label.device, label.id, label.values, label.problem);
}

void Transfer(Archive& archive, KnownValues& known) { archive(known.time, known.device, known.values, known.problem); }

template <typename Item>
void Transfer(Archive& archive, Reusable<Item>& items) {
  constexpr size_t kLeastItemBytes = 20;
  items.Resize(archive.Count(items.size(), kLeastItemBytes));
  for (Item& item : items) {
    if constexpr (std::same_as<Item, Sample>) {
      archive.reading() ? Transfer(archive, item) : AppendSample(item, archive);
    } else {
      Transfer(archive, item);
    }
  }
}

void Transfer(Archive& archive, Command& command) {
  using Kind = Command::Kind;
  auto kind = static_cast<uint8_t>(command.kind);
  constexpr std::array<Kind, kFormatVersion> kLastKinds = {Kind::kTrainBatch, Kind::kKnownAhead, Kind::kSetLimits};
  archive.Within(kind, 0, static_cast<uint8_t>(kLastKinds[std::clamp(archive.version(), 1U, kFormatVersion) - 1]));
  command.kind = static_cast<Kind>(kind);
  archive(command.from_broker);
  if (command.kind == Kind::kSamples || command.kind == Kind::kTrainBatch) Transfer(archive, command.samples);
  if (command.kind == Kind::kLabels) Transfer(archive, command.labels);
  if (command.kind == Kind::kKnownAhead) Transfer(archive, command.known);
  if (command.kind == Kind::kResetDevice) archive(command.device);
  if (command.kind == Kind::kExpire || command.kind == Kind::kCloseRows) archive(command.time);
  if (command.kind == Kind::kCheckOverdue) archive(command.time, command.elapsed);
  if (command.kind == Kind::kMarkFalse) archive(command.marked);
  if (command.kind == Kind::kSetLimits) archive(command.limits);
}

}  // namespace

void WriteRecord(Command& command, std::string& record) {
  record.clear();
  AppendRecord(command, record);
}

void AppendRecord(Command& command, std::string& bytes) {
  Archive archive = Archive::Writing(bytes);
  Transfer(archive, command);
}

bool ReadRecord(std::string_view record, const Renamings& names, Command& command) {
  command.samples.Clear();
  command.labels.Clear();
  command.known.Clear();
  Archive archive = Archive::Reading(record, names.version);
  Transfer(archive, command);
  for (Sample& sample : command.samples) {
    names.inputs.Apply(sample.values, kMissing);
    names.categories.Apply(sample.categories, std::string());
  }
  for (KnownValues& known : command.known) names.known_ahead.Apply(known.values, kMissing);
  return archive.ok() && archive.at_end();
}

absl::Status Apply(Command& command, size_t begin, size_t end, Learner& learner) {
  switch (command.kind) {
    case Command::Kind::kSamples:
      command.results.Resize(command.samples.size());
      end = std::min(end, command.samples.size());
      return learner.FeedAll({command.samples.begin() + begin, end - begin},
                             {command.results.begin() + begin, end - begin});
    case Command::Kind::kLabels:
      command.answers.resize(command.labels.size());
      for (size_t i = begin; i < std::min(end, command.labels.size()); ++i) {
        TIDEMILL_ASSIGN_OR_RETURN(command.answers[i], learner.ApplyLabel(command.labels[i]));
      }
      return absl::OkStatus();
    case Command::Kind::kKnownAhead:
      command.answers.resize(command.known.size());
      for (size_t i = begin; i < std::min(end, command.known.size()); ++i) {
        TIDEMILL_ASSIGN_OR_RETURN(std::string reason, learner.SetKnownAhead(command.known[i]));
        const LabelOutcome outcome = reason.empty() ? LabelOutcome::kMatched : LabelOutcome::kRejected;
        command.answers[i] = {outcome, 0, std::move(reason)};
      }
      return absl::OkStatus();
    case Command::Kind::kResetDevice:
      return learner.ResetDevice(command.device);
    case Command::Kind::kPauseTraining:
    case Command::Kind::kResumeTraining:
      return learner.SetTraining(command.kind == Command::Kind::kResumeTraining);
    case Command::Kind::kExpire: {
      TIDEMILL_ASSIGN_OR_RETURN(command.expired, learner.Expire(command.time));
      return absl::OkStatus();
    }
    case Command::Kind::kCloseRows:
      return learner.CloseRows(command.time, command.results);
    case Command::Kind::kCheckOverdue:
      return learner.CheckOverdue(command.elapsed, command.time);
    case Command::Kind::kMarkFalse:
      return learner.MarkFalse(command.marked);
    case Command::Kind::kSetLimits:
      return learner.SetLimits(command.limits);
    case Command::Kind::kTrainBatch: {
      TIDEMILL_ASSIGN_OR_RETURN(command.loss,
                                learner.TrainBatch({command.samples.begin(), command.samples.end()}, command.results));
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError("unknown kind of command");
}

}  // namespace tidemill
