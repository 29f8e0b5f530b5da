#include "transport/http/live_page.h"

#include <algorithm>
#include <future>

#include "base/status.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

constexpr std::chrono::seconds kLongestWait{2};  // for the worker, during which an HTTP thread is held

void AppendText(std::string_view key, std::string_view text, std::string& out) {
  AppendJsonKey(key, out);
  AppendJsonString(text, out);
}

void AppendNumber(std::string_view key, double value, std::string& out) {
  AppendJsonKey(key, out);
  AppendJsonNumber(value, out);
}

// As JavaScript counts time.
double Milliseconds(Nanos time) { return time == kNoTime ? kMissing : static_cast<double>(time) / kMillisecond; }

void AppendNames(std::string_view key, const std::vector<std::string>& names, std::string& out) {
  AppendJsonList(key, names.size(), out, [&](size_t i) { AppendJsonString(names[i], out); });
}

void AppendModel(const Model& model, const LiveFeed& feed, std::string& out) {
  const LearnerStats stats = model.status().learner;
  out += '{';
  AppendText("name", model.schema().model, out);
  AppendText("task", Name(model.schema().task), out);
  AppendText("backend", stats.backend, out);
  AppendNames("columns", feed.columns(), out);
  AppendNumber("training", stats.training, out);
  AppendNumber("devices", stats.devices, out);
  AppendNumber("samples", stats.samples[static_cast<size_t>(Outcome::kAccepted)], out);
  AppendNumber("rejected", stats.samples[static_cast<size_t>(Outcome::kRejected)], out);
  AppendNumber("loss", stats.recent.loss, out);
  AppendNumber("error_ratio", stats.recent.error_ratio, out);
  AppendNumber("mae_ratio", stats.recent.skill.mae_ratio, out);
  AppendText("best_baseline", Name(stats.recent.skill.best), out);
  AppendNumber("coverage", stats.recent.coverage, out);
  AppendNumber("accuracy", stats.recent.accuracy, out);
  AppendNumber("alert_count", stats.alerts, out);
  const std::deque<LiveFeed::Alert> alerts = feed.alerts();
  AppendJsonList("alerts", alerts.size(), out, [&](size_t i) {
    out += '{';
    AppendText("device", alerts[i].device, out);
    AppendNumber("time", Milliseconds(alerts[i].time), out);
    AppendNumber("anomaly", alerts[i].anomaly, out);
    out += '}';
  });
  out += '}';
}

void AppendCell(Nanos time, const LiveFeed::Cell& cell, std::string& out) {
  AppendNumber("time", Milliseconds(time), out);
  AppendNumber("actual", cell.actual, out);
  AppendNumber("predicted", cell.predicted, out);
  AppendNumber("lower", cell.lower, out);
  AppendNumber("upper", cell.upper, out);
}

absl::StatusOr<Result> AskForLatest(Model& model, const std::string& device) {
  // Shared, since the answer may come after the wait has ended.
  const auto promise = std::make_shared<std::promise<absl::StatusOr<Result>>>();
  std::future<absl::StatusOr<Result>> answer = promise->get_future();
  model.Predict(device, {}, 0, {}, [promise](absl::StatusOr<Result> latest) { promise->set_value(std::move(latest)); });
  if (answer.wait_for(kLongestWait) != std::future_status::ready) return absl::UnavailableError("the model is busy");
  return answer.get();
}

}  // namespace

std::string LiveStatusJson(const ServiceState& state) {
  std::string out = "{";
  AppendText("problem", Message(state.Ready()), out);
  AppendNumber("uptime", state.uptime_seconds(), out);
  const std::vector<HeldModel> models = state.models();
  AppendJsonList("models", models.size(), out,
                 [&](size_t i) { AppendModel(*models[i]->model, *models[i]->feed, out); });
  return out += '}';
}

std::string LiveDevicesJson(const LiveFeed& feed) {
  std::string out = "{";
  AppendNames("devices", feed.devices(), out);
  return out += '}';
}

absl::StatusOr<std::string> LiveTraceJson(Model& model, LiveFeed& feed, const std::string& device,
                                          const std::string& column) {
  const size_t columns = feed.columns().size(), at = std::ranges::find(feed.columns(), column) - feed.columns().begin();
  if (at == columns) return absl::NotFoundError("the model has no column " + Quoted(column));
  std::optional<LiveFeed::Trace> trace = feed.Read(device);
  if (!trace) {
    TIDEMILL_ASSIGN_OR_RETURN(const Result latest, AskForLatest(model, device));
    feed.Follow(latest);
    trace = feed.Read(latest.device);
    if (!trace) return absl::UnavailableError("too many devices are being looked at");
  }
  std::string out = "{";
  AppendJsonList("past", trace->past.size(), out, [&](size_t i) {
    const LiveFeed::Point& point = trace->past[i];
    out += '{';
    AppendCell(point.time, point.cells[at], out);
    AppendNumber("alert", point.alert, out);
    out += '}';
  });
  AppendJsonList("ahead", trace->ahead_times.size(), out, [&](size_t step) {
    out += '{';
    AppendCell(trace->ahead_times[step], trace->ahead[step * columns + at], out);
    out += '}';
  });
  return out += '}';
}

}  // namespace tidemill
