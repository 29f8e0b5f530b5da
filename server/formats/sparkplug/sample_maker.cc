#include "formats/sparkplug/sample_maker.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/limits.h"
#include "formats/messages/message_decoder.h"

namespace tidemill::sparkplug {
namespace {

// The protocol gives the device and the time, so the other keys are the files' alone.
RecordMapper MapperOfMetrics(const Schema& schema, const SourceOptions& source) {
  return RecordMapper::ForSamples(schema, {.fields = source.fields, .missing = source.missing});
}

}  // namespace

void AddProblem(std::string_view name, std::string problem, Reusable<Sample>& samples) {
  Sample& sample = samples.Add();
  if (name.size() <= kMaxNameBytes) sample.device = name;
  sample.problem = std::move(problem);
}

SampleMaker::SampleMaker(const Schema& schema, const SourceOptions& source)
    : mapper_(MapperOfMetrics(schema, source)),
      most_samples_(MaxReadings(schema)),
      asks_for_births_(source.rebirth),
      carried_(mapper_.fields().size(), true),
      record_(mapper_.fields().size()) {
  const std::vector<Field>& fields = mapper_.fields();
  const std::vector<std::string> names = mapper_.InputNames();
  for (size_t i = 0; i < std::min(schema.inputs.size(), names.size()); ++i) {
    input_columns_.push_back(static_cast<int>(std::ranges::find(fields, names[i], &Field::name) - fields.begin()));
    if (std::ranges::count(source.uncarried, schema.inputs[i]) > 0) carried_[input_columns_.back()] = false;
  }
}

std::vector<uint64_t> SampleMaker::Columns() const {
  std::vector<uint64_t> paths;
  paths.reserve(mapper_.fields().size());
  for (const Field& field : mapper_.fields()) paths.push_back(PathOf(field.name));
  return paths;
}

std::vector<Declared> SampleMaker::DeclaredIn(const Payload& birth) {
  std::vector<Declared> declared;
  declared.reserve(birth.metrics().size());
  for (const Metric& metric : birth.metrics()) {
    const uint64_t parent = metric.parent < 0 ? 0 : declared[metric.parent].path;
    declared.push_back({metric.alias, PathOf(metric.name, parent), metric.type});
  }
  return declared;
}

void SampleMaker::Read(const NodeTable& table, const Payload& payload, bool birth, std::string_view name,
                       Device& device, Reusable<Sample>& samples) {
  problem_.clear();
  lacked_birth_ = false;
  Gather(table, payload, device);
  Date(payload, birth, device);
  size_t made = 0;
  for (std::span<const Reading> left = readings_; !left.empty();) {
    const std::span<const Reading> together = left.first(CountTogether(left));
    left = left.subspan(together.size());
    if (together.front().metric->historical && !IsInOrder(together.front(), device)) continue;
    if (!Apply(together, device)) continue;
    device.newest = together.back().time;
    device.alive = true;
    if (++made <= most_samples_) Add(name, device.newest, samples);
  }
  if (made + !problem_.empty() > most_samples_) {
    samples.Resize(samples.size() - 1);  // to make room for the problem
    problem_ =
        absl::StrCat("the message has ", made, " readings, and only the first ", most_samples_ - 1, " are taken");
  }
  if (!problem_.empty()) AddProblem(name, problem_, samples);
  if (paths_.capacity() > 4096) {
    std::vector<uint64_t>().swap(paths_);
    std::vector<Reading>().swap(readings_);
  }
}

void SampleMaker::Gather(const NodeTable& table, const Payload& payload, const Device& device) {
  paths_.clear();
  readings_.clear();
  for (const Metric& metric : payload.metrics()) {
    uint64_t& path = paths_.emplace_back(0);
    if (!metric.name.empty()) {
      const uint64_t parent = metric.parent < 0 ? 0 : paths_[metric.parent];
      if (metric.parent < 0 || parent != 0) path = PathOf(metric.name, parent);
    } else if (metric.alias != kNoAlias) {
      const Declared* const declared = device.Find(metric.alias);
      if (declared != nullptr) path = declared->path;
      if (declared == nullptr && !lacked_birth_)
        LackBirth(absl::StrCat("what the alias ", metric.alias, " stands for"));
    }
    const int column = table.ColumnOf(path);
    if (column < 0 || (metric.form == Metric::Form::kNone && !metric.unavailable)) continue;
    const uint8_t type = metric.type != 0 || device.types.empty() ? metric.type : device.types[column];
    readings_.push_back({&metric, column, type, metric.time, metric.time});
  }
}

void SampleMaker::Date(const Payload& payload, bool birth, const Device& device) {
  Nanos sent = payload.time();
  if (birth && sent == kNoTime) {
    for (const Reading& reading : readings_) sent = std::max(sent, reading.stated);
  }
  // A birth says how things stand now, whereas its metrics may bear the times at which they last changed.
  for (Reading& reading : readings_) {
    if (!reading.metric->historical && (birth || reading.stated == kNoTime)) reading.time = reading.stated = sent;
  }
  if (!std::ranges::is_sorted(readings_, {}, &Reading::stated))
    std::ranges::stable_sort(readings_, {}, &Reading::stated);

  // A slow scan may report a change from before the last sample. It is still the current value, and must not be late.
  // If the message itself is older, the clock may have been set back, which is for the model to judge.
  if (sent == kNoTime || sent < device.newest) return;
  Nanos next = sent;
  for (auto reading = readings_.rbegin(); reading != readings_.rend(); ++reading) {
    if (reading->metric->historical) continue;
    if (reading->time < device.newest) reading->time = next;
    next = reading->time;
  }
}

size_t SampleMaker::CountTogether(std::span<const Reading> readings) {
  const Reading& first = readings.front();
  taken_.assign(record_.size(), false);
  size_t count = 0;
  while (count < readings.size()) {
    // Those of one time stay together.
    const Reading& next = readings[count];
    const auto differs = [&](const Reading& other) {
      return other.stated != next.stated || other.metric->historical != next.metric->historical;
    };
    const auto rest = readings.subspan(count);
    const auto run = rest.first(std::ranges::find_if(rest, differs) - rest.begin());
    const bool near = next.time == first.time ||
                      (first.time != kNoTime && next.time != kNoTime && Between(first.time, next.time) <= kOneScan);
    if (!near || next.metric->historical != first.metric->historical) break;
    if (std::ranges::any_of(run, [&](const Reading& reading) { return taken_[reading.column]; })) break;
    for (const Reading& reading : run) taken_[reading.column] = true;
    count += run.size();
  }
  return count;
}

// The model is not shown an old one, since it would take a run of them for a clock that was set back.
bool SampleMaker::IsInOrder(const Reading& historical, const Device& device) {
  if (historical.time > device.newest) return true;
  if (historical.time != kNoTime && historical.time == device.newest && !device.past.empty()) return true;
  if (problem_.empty()) {
    problem_ = absl::StrCat("the historical value of ", Quoted(NameOf(historical)),
                            historical.time == kNoTime ? " has no timestamp" : " is not after the device's last sample",
                            ", so it is not learnt");
  }
  return false;
}

bool SampleMaker::Apply(std::span<const Reading> readings, Device& device) {
  const bool historical = readings.front().metric->historical;
  device.values.resize(record_.size());
  if (!historical) device.past.clear();
  if (historical && device.past.empty()) device.past = device.values;
  std::vector<std::string>& values = historical ? device.past : device.values;
  for (size_t column = 0; column < record_.size(); ++column)
    record_[column] = carried_[column] ? std::string_view(values[column]) : std::string_view();

  bool any = false;
  for (const Reading& reading : readings) {
    const Metric& metric = *reading.metric;
    std::string& value = values[reading.column];
    if (metric.form == Metric::Form::kOther || metric.form == Metric::Form::kTemplate) {
      Complain(absl::StrCat("the metric ", Quoted(NameOf(reading)),
                            metric.form == Metric::Form::kOther
                                ? " is an array, a table or bytes, which a model cannot read"
                                : R"( is a template: name one of its members, as in "Motor/Speed")"));
    } else if (!WriteValue(metric, reading.type, text_)) {
      LackBirth(absl::StrCat("whether ", Quoted(NameOf(reading)), " is signed"));
      value.clear();
      record_[reading.column] = {};
    } else {
      record_[reading.column] = value = text_;
      any = true;
    }
  }
  return any;
}

void SampleMaker::Add(std::string_view name, Nanos time, Reusable<Sample>& samples) {
  Sample& sample = samples.Add();
  mapper_.Map(name, record_, sample);
  sample.time = time;
  // Whatever a metric has that is no number, its last number no longer holds.
  for (size_t i = 0; i < std::min(input_columns_.size(), sample.values.size()); ++i) {
    if (std::isnan(sample.values[i]) && !record_[input_columns_[i]].empty()) sample.values[i] = kUnavailable;
  }
}

void SampleMaker::AddDeath(std::string_view name, Nanos time, Reusable<Sample>& samples) {
  std::ranges::fill(record_, kNoValue);
  Add(name, time, samples);
}

void SampleMaker::Complain(std::string problem) {
  if (problem_.empty()) problem_ = std::move(problem);
}

void SampleMaker::LackBirth(const std::string& what) {
  lacked_birth_ = true;
  Complain(absl::StrCat("no birth has said ", what, ": ",
                        asks_for_births_
                            ? "the node is being asked for its births"
                            : "have the node send its births again, or set rebirth = true to ask for them"));
}

}  // namespace tidemill::sparkplug
