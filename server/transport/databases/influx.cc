// Line protocol, as InfluxDB 1, 2 and 3 and VictoriaMetrics take it.
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <charconv>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "formats/text/json_text.h"
#include "transport/databases/database.h"
#include "transport/sinks/http_poster.h"

namespace tidemill {
namespace {

// The servers do not agree on a backslash, and none has a way to write a line's end, so these are percent-encoded. So
// is a percent sign that would look as if it were. `special` are the characters that take a backslash before them.
void AppendLineText(std::string_view text, std::string_view special, std::string& out) {
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool as_if_encoded =
        c == '%' && i + 2 < text.size() && absl::ascii_isxdigit(text[i + 1]) && absl::ascii_isxdigit(text[i + 2]);
    if (c == '\\' || absl::ascii_iscntrl(c) || as_if_encoded) {
      constexpr char kDigits[] = "0123456789ABCDEF";
      out += {'%', kDigits[c >> 4], kDigits[c & 15]};
      continue;
    }
    if (special.find(c) != std::string_view::npos) out += '\\';
    out += c;
  }
}

// Of a reply such as "partial write: points beyond retention policy dropped=12", or else 0.
uint64_t DroppedPoints(std::string_view reply) {
  constexpr std::string_view kWord = " dropped=";
  uint64_t count = 0;
  const size_t at = reply.rfind(kWord);
  if (at != std::string_view::npos)
    std::from_chars(reply.data() + at + kWord.size(), reply.data() + reply.size(), count);
  return count;
}

// Users' names are only ever the values of tags. Tags are in the order of their keys, which InfluxDB prefers.
class Influx final : public Database {
 public:
  explicit Influx(std::unique_ptr<HttpPoster> poster) : poster_(std::move(poster)) {}

  void Add(const ActualRow& row) override {
    Begin("tidemill_actual", row.device);
    Tag("input", row.input);
    Tag("model", row.model);
    Field("value", row.value);
    Field("anomaly", row.anomaly);
    End(row.time);
  }

  // As a tag, the time of issue would make a new series of each forecast. The step tells forecasts apart as well.
  void Add(const ForecastRow& row) override {
    Begin("tidemill_forecast", row.device);
    Tag("model", row.model);
    absl::StrAppend(&body_, ",step=", row.step);
    Tag("target", row.target);
    Field("value", row.value);
    Field("lower", row.lower);
    Field("upper", row.upper);
    for (size_t i = 0; i < row.levels.size(); ++i) Field("q" + row.levels[i], row.quantiles[i]);
    TimeField("issued", row.issued);
    End(row.time);
  }

  void Add(const OutputRow& row) override {
    Begin("tidemill_prediction", row.device);
    Tag("model", row.model);
    Tag("output", row.output);
    Field("value", row.value);
    if (row.choice != OutputRow::Choice::kDoesNotApply) {
      Field("chosen", row.choice == OutputRow::Choice::kChosen ? 1 : 0);
    }
    End(row.time);
  }

  // The id is a tag, since a worse incident opens at the very time at which it ends another of its kind.
  void Add(std::string_view model, const Incident& record) override {
    Begin("tidemill_incident", DeviceOrFleet(record.device));
    Tag("incident", record.id);
    Tag("input", record.input);
    Tag("kind", Name(record.kind));
    Tag("model", model);
    Field("open", record.open ? 1 : 0);
    TextField("summary", record.summary);
    TimeField("started", record.started);
    Field("value", record.value);
    Field("expected", record.expected);
    Field("lower", record.lower);
    Field("upper", record.upper);
    Field("score", record.score);
    TimeField("forecast_time", record.forecast_time);
    Field("probability", record.probability);
    End(record.time);
  }

  Written Send(const std::function<bool()>& cancelled) override {
    if (body_.empty()) return {};
    const Receipt receipt = poster_->Post("text/plain; charset=utf-8", body_, cancelled);
    body_.clear();
    if (receipt.taken > 0) return {};
    Written written{Written::Outcome::kAway, receipt.why, receipt.detail, 0, receipt.retry_after};
    const auto& [status, reply] = poster_->last_answer();
    // A wrong path or a missing name of a database is a 400 too, and must not cost the rows.
    const auto says = [&text = reply](const char* words) { return text.find(words) != std::string::npos; };
    const bool partial = says("partial write"), unparsed = says("to parse") || says("parsing failed");
    if (status != 413 && status != 422 && !(status == 400 && (partial || unparsed))) return written;
    if (partial && !unparsed) written.dropped = DroppedPoints(reply);
    written.outcome = written.dropped > 0 ? Written::Outcome::kDone : Written::Outcome::kRefused;
    return written;
  }

 private:
  void Begin(const char* measurement, std::string_view device) {
    body_ += measurement;
    Tag("device", device);
    has_field_ = false;
  }

  void Tag(const char* key, std::string_view value) {
    if (value.empty()) return;
    body_.append(",").append(key).append("=");
    AppendLineText(value, ", =", body_);
  }

  void BeginField(std::string_view key) {
    body_ += std::exchange(has_field_, true) ? ',' : ' ';
    body_.append(key).append("=");
  }

  void Field(std::string_view key, double value) {
    if (!std::isfinite(value)) return;
    BeginField(key);
    AppendJsonNumber(value, body_);
  }

  void TimeField(std::string_view key, Nanos time) {
    if (time == kNoTime) return;
    const Nanos whole = time / kSecond;
    Field(key, static_cast<double>(whole) + ToSeconds(time % kSecond));
  }

  void TextField(std::string_view key, std::string_view text) {
    BeginField(key);
    body_ += '"';
    AppendLineText(text, "\"", body_);
    body_ += '"';
  }

  void End(Nanos time) {
    if (time != kNoTime) absl::StrAppend(&body_, " ", time);
    body_ += '\n';
  }

  const std::unique_ptr<HttpPoster> poster_;
  std::string body_;
  bool has_field_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> MakeInflux(const SinkOptions& options) {
  std::vector<std::string> query;
  if (!options.database.empty()) query.push_back("db=" + options.database);
  if (!options.bucket.empty()) query = {"bucket=" + options.bucket, "precision=ns"};
  if (!options.org.empty()) query.push_back("org=" + options.org);
  TIDEMILL_ASSIGN_OR_RETURN(
      std::unique_ptr<HttpPoster> poster,
      HttpPoster::Create(options, options.bucket.empty() ? "/write" : "/api/v2/write", std::move(query)));
  return std::make_unique<Influx>(std::move(poster));
}

}  // namespace tidemill
