#include "app/replay/labels/backtest_labels.h"

#include <absl/strings/str_cat.h>

#include "app/replay/labels/failure_text.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"

namespace tidemill {
namespace {

constexpr int kShownLabels = 5;  // of those that are not matched

}  // namespace

BacktestLabels::BacktestLabels(const ReplayArgs& args, const ModelConfig& model, std::optional<LabelDelay> delay,
                               Streaming& learner, Console& console)
    : args_(args),
      model_(model),
      learner_(learner),
      console_(console),
      patience_(Later(model.learner.label_within, model.learner.label_wait)),
      delays_row_labels_(delay.has_value()),
      scheduled_(delay || !args.labels.empty()),
      scores_failures_(!model.learner.alerts.classes.empty() && !model.files.time.empty() && args.shuffle == 0),
      schedule_(delay.value_or(LabelDelay()), [this](const Label& label) { return Apply(label); }),
      stopped_(patience_, schedule_, [this](const std::string& device) { return learner_.EndWaits(device); }),
      truth_(model.learner),
      scorer_(model.learner) {}

absl::Status BacktestLabels::Begin(const std::optional<Bookmark>& resumed) {
  if (!args_.labels.empty()) TIDEMILL_RETURN_IF_ERROR(ReadFile(resumed.has_value()));
  if (!resumed) {
    for (const auto& [device, events] : truth_.events()) {
      for (const auto& [time, label] : events) scorer_.AddEvent(device, time, label[0]);
    }
    BeginEpoch(0);
    return absl::OkStatus();
  }
  Archive archive = Archive::Reading(resumed->labels, resumed->version);
  if (archive.version() >= 3) archive(stopped_, scorer_);
  if (scheduled_) archive(schedule_);
  if (archive.ok() && archive.at_end()) return absl::OkStatus();
  return absl::InvalidArgumentError("to go on with that replay, give the same --labels and --label-delay");
}

void BacktestLabels::Mark(Bookmark& bookmark) {
  bookmark.labels.clear();
  Archive archive = Archive::Writing(bookmark.labels);
  archive(stopped_, scorer_);
  if (scheduled_) archive(schedule_);
}

absl::Status BacktestLabels::ReadFile(bool resumed) {
  TIDEMILL_ASSIGN_OR_RETURN(const auto reader, OpenLabelFile(args_.labels, model_.learner.schema, model_.files));
  for (Label label;;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(label));
    if (!more) break;
    if (!label.problem.empty()) {
      if (!resumed) TIDEMILL_RETURN_IF_ERROR(Apply(label));
      continue;
    }
    if (label.id.empty() && args_.shuffle > 0) {
      return absl::InvalidArgumentError(args_.labels +
                                        " holds events, which need the rows in order: leave out --shuffle");
    }
    if (!label.id.empty() && model_.files.id.empty() && (args_.shuffle > 0 || args_.sort || args_.epochs > 1)) {
      return absl::InvalidArgumentError(
          "with --sort, --shuffle or --epochs, labels by id need the rows' own ids: set the source's `id`");
    }
    if (model_.files.time.empty() || args_.shuffle > 0) {
      if (label.id.empty()) {
        return absl::InvalidArgumentError(args_.labels +
                                          " holds events, so the rows need times: set the source's `time`");
      }
      label.time = kNoTime;  // no row would reach it, or any might
    }
    has_events_ |= label.id.empty();
    if (scores_failures_ || !args_.report.empty()) truth_.Add(label);
    if (!resumed || args_.epochs > 1) labels_.push_back(label);
  }
  for (const std::string& warning : reader->warnings()) console_.Say(warning + "\n");
  return absl::OkStatus();
}

void BacktestLabels::BeginEpoch(int epoch) {
  for (const Label& label : labels_) schedule_.Add(label);
  if (epoch + 1 == args_.epochs) labels_ = std::vector<Label>();
}

absl::Status BacktestLabels::Apply(const Label& label) {
  TIDEMILL_ASSIGN_OR_RETURN(const LabelAnswer answer, learner_.ApplyLabel(label));
  ++answers_;
  if (answer.outcome != LabelOutcome::kMatched && unmatched_++ < kShownLabels) {
    const std::string whose = label.problem.empty() ? "for " + Quoted(label.device) : "in " + args_.labels;
    console_.Say(absl::StrCat("A label ", whose, " is ", Name(answer.outcome), ": ", answer.reason, "\n"));
  }
  return absl::OkStatus();
}

absl::Status BacktestLabels::Feed(Sample& sample, Result& result, int epoch) {
  withheld_.clear();
  row_truth_.clear();
  if (delays_row_labels_) withheld_.swap(sample.label);
  if (scheduled_) TIDEMILL_RETURN_IF_ERROR(schedule_.BeforeSample(sample));
  TIDEMILL_RETURN_IF_ERROR(learner_.Feed(sample, result));
  if (result.outcome != Outcome::kAccepted) return absl::OkStatus();
  if (epoch == 0 && (scores_failures_ || !args_.report.empty())) {
    NoteTruth(result, delays_row_labels_ ? withheld_ : sample.label);
  }
  if (scheduled_) TIDEMILL_RETURN_IF_ERROR(schedule_.AfterSample(sample, result.id, withheld_));
  if (!scheduled_ && patience_ == 0) return absl::OkStatus();
  stopped_.Note(sample.device, sample.time);
  return args_.shuffle > 0 ? absl::OkStatus() : stopped_.LookAtNext();
}

void BacktestLabels::NoteTruth(const Result& result, std::span<const double> brought) {
  const std::span<const double> own = truth_.Own(result.device, result.id, brought);
  const std::span<const double> apart_from_events = own.empty() ? truth_.by_default() : own;
  if (scores_failures_) {
    scorer_.AddRow(result.device, result.time, apart_from_events.empty() ? kMissing : apart_from_events[0]);
  }
  const std::span<const double> event = truth_.ByEvent(result.device, result.time);
  const std::span<const double> label = own.empty() && !event.empty() ? event : apart_from_events;
  row_truth_.assign(label.begin(), label.end());
}

void BacktestLabels::AddIncidents(std::span<const Incident> records) {
  if (!scores_failures_) return;
  for (const Incident& record : records) scorer_.AddIncident(record);
}

absl::Status BacktestLabels::ApplyRest() {
  const uint64_t before = answers_;
  TIDEMILL_RETURN_IF_ERROR(schedule_.Finish());
  applied_at_end_ = answers_ - before;
  return absl::OkStatus();
}

std::optional<FailureScores> BacktestLabels::Scores() const {
  if (!scores_failures_) return std::nullopt;
  FailureScores scores = scorer_.Read();
  // With no labels at all, nothing tells a false incident.
  if (scores.failures.empty() && args_.labels.empty()) return std::nullopt;
  return scores;
}

std::string BacktestLabels::Summary() const {
  std::string text;
  if (applied_at_end_ > 0) {
    absl::StrAppend(&text, "Labels still held back when the rows ended, so that no prediction gained from them: ",
                    applied_at_end_, ".\n");
  }
  if (const std::optional<FailureScores> scores = Scores()) return text + FailureLines(*scores);
  if (has_events_ && !model_.learner.schema.classes.empty()) {
    text += "No class opens an incident. To be warned of failures, and to have them scored, set alerts.classes.\n";
  }
  return text;
}

std::string BacktestLabels::ReportSection(const absl::TimeZone& zone) const {
  const std::optional<FailureScores> scores = Scores();
  return scores ? FailureSection(*scores, zone) : "";
}

}  // namespace tidemill
