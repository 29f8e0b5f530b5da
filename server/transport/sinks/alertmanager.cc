#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "formats/text/json_text.h"
#include "formats/text/time_text.h"
#include "transport/sinks/http_poster.h"
#include "transport/sinks/receivers.h"

namespace tidemill {
namespace {

// Alertmanager resolves an alert that it has not been sent for this long. It is long, so that a restart of the service
// does not tell people that the trouble is over.
constexpr Nanos kAlertLife = 3600 * kSecond;

// Labels and annotations are text, and one that is empty is left out.
void AppendPair(std::string_view key, std::string_view text, std::string& out) {
  if (text.empty()) return;
  AppendJsonKey(key, out);
  AppendJsonString(text, out);
}

void AppendAnnotations(const Incident& record, std::string& out) {
  out += '{';
  AppendPair("summary", record.summary, out);
  for (const auto& [key, number] : {std::pair{"value", record.value},
                                    {"expected", record.expected},
                                    {"lower", record.lower},
                                    {"upper", record.upper},
                                    {"score", record.score},
                                    {"probability", record.probability}}) {
    std::string text;
    if (std::isfinite(number)) AppendJsonNumber(number, text);
    AppendPair(key, text, out);
  }
  for (const auto& [key, time] :
       {std::pair{"time", record.time}, {"started", record.started}, {"forecast_time", record.forecast_time}}) {
    std::string text;
    if (time != kNoTime) AppendTime(time, text);
    AppendPair(key, text, out);
  }
  out += '}';
}

class Alertmanager final : public IncidentReceiver {
 public:
  Alertmanager(std::unique_ptr<HttpPoster> poster, const SinkOptions& options, std::string model)
      : poster_(std::move(poster)),
        resend_interval_(options.resend_interval),
        labels_(options.labels),
        model_(std::move(model)) {
    const auto is_name = [](const auto& label) { return label.first == "alertname"; };
    if (std::ranges::none_of(labels_, is_name)) labels_.emplace_back("alertname", "TidemillIncident");
  }

  Traits traits() const override { return {.resend_interval = resend_interval_}; }

  // Alertmanager does not promise an order within a request, so one ends before an incident would be in it twice.
  Receipt Send(std::span<const Notice> notices, const std::function<bool()>& cancelled) override {
    std::string body;
    size_t count = 0;
    for (const Nanos now = WallTime(); count < notices.size(); ++count) {
      if (std::ranges::count(notices.first(count), notices[count].number, &Notice::number) > 0) break;
      body += count == 0 ? '[' : ',';
      AppendAlert(notices[count], now, body);
    }
    Receipt receipt = poster_->Post("application/json", body + ']', cancelled);
    receipt.taken *= count;
    return receipt;
  }

 private:
  // Alertmanager judges these times by its own clock, so they are the service's and not the samples'.
  void AppendAlert(const Notice& notice, Nanos now, std::string& out) const {
    const Incident& record = notice.record;
    out += R"({"labels":{)";
    for (const auto& [name, value] : labels_) AppendPair(name, value, out);
    AppendPair("model", model_, out);
    AppendPair("device", DeviceOrFleet(record.device), out);
    AppendPair("incident", record.id, out);
    AppendPair("kind", Name(record.kind), out);
    AppendPair("input", record.input, out);
    out += '}';
    AppendJsonKey("annotations", out);
    AppendAnnotations(record, out);
    const Nanos ends = record.open ? now + kAlertLife : std::min(notice.issued_at, now);
    AppendJsonKey("startsAt", out);
    AppendJsonTime(std::min({notice.opened_at, now, ends}), out);
    AppendJsonKey("endsAt", out);
    AppendJsonTime(ends, out);
    out += '}';
  }

  const std::unique_ptr<HttpPoster> poster_;
  const Nanos resend_interval_;
  std::vector<std::pair<std::string, std::string>> labels_;
  const std::string model_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeAlertmanager(const SinkOptions& options, std::string model) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<HttpPoster> poster, HttpPoster::Create(options, "/api/v2/alerts"));
  return std::make_unique<Alertmanager>(std::move(poster), options, std::move(model));
}

}  // namespace tidemill
