#include "transport/databases/result_recorder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/random.h"
#include "formats/results/result_json.h"

namespace tidemill {
namespace {

// A frame ends with the result that reaches this. The sender holds whole frames, with their rows.
constexpr size_t kRecordedFrameBytes = size_t{32} << 10;
constexpr size_t kMostKeptStamps = 4096;

}  // namespace

ResultRecorder::ResultRecorder(const ServedModel& served, const SinkOptions& options, RowBacklog& backlog)
    : model_(*served.model),
      schema_(model_.schema()),
      resampled_(served.resampled),
      sink_(options.name),
      backlog_(backlog) {
  absl::LoadTimeZone(served.source.time_zone, &zone_);
  RecordedNames names{.model = schema_.model, .outputs = schema_.output_columns()};
  if (!schema_.kind().sequence_network()) names.inputs = schema_.inputs;
  for (const double level : schema_.quantiles) names.levels.push_back(QuantileName(level));
  uint32_t version = kFormatVersion;
  Archive::Writing(frame_)(version, names);
  names_size_ = frame_.size();
  Change(options);
  model_.WatchOwn(*this);
}

void ResultRecorder::Change(const SinkOptions& options) {
  const std::lock_guard lock(mutex_);
  covered_ = options.covers(schema_.model);
  write_ = options.write;
  forecast_every_ = options.forecast_every;
}

void ResultRecorder::OnResults(std::span<const Result> results) {
  const std::lock_guard lock(mutex_);
  if (!covered_) return;
  ++messages_;
  if (stamps_.size() > kMostKeptStamps) stamps_.clear();
  for (const Result& result : results) {
    // Any other only repeats the device's last prediction.
    if (result.outcome != Outcome::kAccepted || (resampled_ && result.row_time == kNoTime)) continue;
    Record(result);
    if (frame_.size() >= names_size_ + kRecordedFrameBytes) EndFrame();
  }
  EndFrame();
}

void ResultRecorder::Record(const Result& result) {
  recorded_.inputs.clear();
  recorded_.values.clear();
  recorded_.predictions.clear();
  recorded_.device = result.device;
  recorded_.time = resampled_ ? result.row_time : DistinctTime(result.device, result.time);
  recorded_.anomaly = result.anomaly;
  const ModelKind kind = schema_.kind();
  if (write_.actuals && !kind.sequence_network()) recorded_.inputs = resampled_ ? result.row_inputs : result.inputs;
  if (write_.forecasts && kind.forecasts()) RecordForecast(result);
  if (write_.predictions && !kind.forecasts()) RecordPrediction(result);
  const uint64_t rows = recorded_.rows();
  if (rows == 0) return;
  frame_rows_ += rows;
  Archive::Writing(frame_)(recorded_);
}

void ResultRecorder::RecordForecast(const Result& result) {
  if (result.values.empty() || result.forecast_times.empty()) return;
  // A row is known once it has ended, which is where the forecast begins.
  recorded_.issued = resampled_ ? result.forecast_times.front() : recorded_.time;
  if (!TakeTurn(result.device, recorded_.issued)) return;
  recorded_.times = result.forecast_times;
  recorded_.values = result.values;
  recorded_.lower = result.lower;
  recorded_.upper = result.upper;
  recorded_.quantiles = result.quantiles;
}

void ResultRecorder::RecordPrediction(const Result& result) {
  recorded_.id = result.id;
  recorded_.tokens.clear();
  if (schema_.kind().answer != AnswerForm::kNextTokens) {
    recorded_.predictions = result.values;
    recorded_.chosen = result.predicted_class;
    return;
  }
  recorded_.chosen = 0;
  for (const NextToken& token : result.next_tokens) {
    recorded_.tokens.push_back(schema_.tokens.empty() ? token.word : std::to_string(token.id));
    recorded_.predictions.push_back(token.probability);
  }
}

// Samples that state no time all have that of their message, and their rows would replace each other. So each gets the
// next microsecond, and so does a sample of the next message that arrived within those.
Nanos ResultRecorder::DistinctTime(const std::string& device, Nanos time) {
  if (time == kNoTime) time = WallTime();
  const int64_t given = time / 1000;
  Stamp& last = stamps_[StableHash(device)];
  const bool taken = last.message == messages_ ? given == last.given : given > last.given && given <= last.written;
  last = {messages_, given, taken ? last.written + 1 : given};
  return Later(time, (last.written - given) * 1000);
}

bool ResultRecorder::TakeTurn(const std::string& device, Nanos issued) {
  if (forecast_every_ == 0) return true;
  if (const Nanos now = SteadyTime(); now - generation_began_ > std::max(forecast_every_, 60 * kSecond)) {
    older_periods_ = std::exchange(periods_, {});
    generation_began_ = now;
  }
  const Nanos local = Later(issued, zone_.At(absl::FromUnixNanos(issued)).offset * kSecond);
  const int64_t period = local / forecast_every_ - (local % forecast_every_ < 0 ? 1 : 0);
  const uint64_t key = StableHash(device);
  const auto [last, is_new] = periods_.try_emplace(key, kNoTime);
  if (const auto older = is_new ? older_periods_.find(key) : older_periods_.end(); older != older_periods_.end()) {
    last->second = older->second;
  }
  return std::exchange(last->second, period) != period;
}

void ResultRecorder::EndFrame() {
  if (frame_rows_ == 0) return;
  const absl::Status kept = backlog_.Append(std::exchange(frame_rows_, 0), frame_);
  frame_.resize(names_size_);
  if (kept.ok()) return;
  losses_(Severity::kError, [&] {
    return absl::StrCat("the sink ", sink_, " loses results of model ", schema_.model, ": ", kept.message());
  });
}

}  // namespace tidemill
