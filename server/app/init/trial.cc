#include "app/init/trial.h"

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <algorithm>
#include <cmath>

#include "app/init/judge.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/mapping/topic.h"
#include "formats/messages/message_decoder.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

constexpr size_t kMostDevices = 20'000, kMostPointsEach = 5000, kMostPoints = 4'000'000;
// A fault after this many samples is reported, and does not stop `init`.
constexpr size_t kEnoughSamples = 20'000;
constexpr Nanos kMinute = 60 * kSecond, kHour = 60 * kMinute;

std::string Counted(size_t count, const char* noun) { return absl::StrCat(count, " ", noun, count == 1 ? "" : "s"); }

std::string Roughly(Nanos length) {
  if (length >= 2 * kDay) return Counted(length / kDay, "day");
  const Nanos unit = length >= kHour          ? kMinute
                     : length >= 10 * kSecond ? kSecond
                     : length >= kMillisecond ? kMillisecond
                                              : 1;
  return absl::FormatDuration(absl::Nanoseconds((length + unit / 2) / unit * unit));
}

// The shortest of the usual lengths in which a reading can be expected.
const char* RowFor(Nanos gap) {
  for (const char* length :
       {"1s", "5s", "10s", "30s", "1m", "2m", "5m", "10m", "15m", "20m", "30m", "1h", "2h", "3h", "6h", "12h", "1d"}) {
    if (ParseDuration(length).value() >= gap - gap / 10) return length;
  }
  return gap >= 6 * kDay ? "7d" : "1d";
}

// A day ahead where that is few enough steps, and the data are long enough to try it on.
void ProposeHorizon(Nanos step, Nanos span, Findings& findings) {
  constexpr Nanos kMostSteps = 144, kFewestSteps = 4;
  findings.horizon = kFewestSteps;
  for (const Nanos length : {kMinute, 15 * kMinute, kHour, 6 * kHour, kDay, 7 * kDay}) {
    const Nanos steps = (length + step / 2) / step;
    const bool suits = steps <= kMostSteps && length * 3 <= span && (length <= kDay || step >= kDay / 2);
    if (suits && steps > kFewestSteps) findings.horizon = steps;
  }
  findings.horizon_length = Roughly(std::min(step, 365 * kDay) * static_cast<Nanos>(findings.horizon));
  findings.Note("Try horizon = ", findings.horizon, ", which is ", findings.horizon_length, " ahead.");
}

}  // namespace

absl::Status Trial::Read(const std::string& path) {
  TIDEMILL_ASSIGN_OR_RETURN(const auto reader, OpenSampleFile(path, model_.learner.schema, model_.files));
  for (Sample sample; read_ + skipped_ < kMaxRowsRead; Take(sample)) {
    const absl::StatusOr<bool> more = reader->Next(sample);
    if (!more.ok() && read_ < kEnoughSamples) return more.status();
    if (!more.ok()) fault_ = Message(more.status());
    if (!more.value_or(false)) break;
  }
  return absl::OkStatus();
}

void Trial::Read(const std::vector<HeardMessage>& messages) {
  const TopicPattern pattern = TopicPattern::Parse(model_.source.topic).value();
  const auto decoder = MakeDecoder(model_.learner.schema, model_.source);
  for (const HeardMessage& message : messages) {
    Reusable<Sample> samples;
    if (const auto device = pattern.Match(message.topic)) {
      decoder->Decode({message.topic, *device, pattern.FieldOf(message.topic)}, message.payload, samples);
    }
    for (Sample& sample : samples) {
      sample.arrival = message.arrival;
      Take(sample);
    }
  }
}

void Trial::Take(const Sample& sample) {
  if (!sample.problem.empty()) {
    if (skipped_++ == 0) first_problem_ = sample.problem;
    return;
  }
  ++read_;
  if (!index_.contains(sample.device)) {
    more_devices_ = devices_.size() == kMostDevices;
    if (more_devices_) return;
    index_[sample.device] = devices_.size();
    devices_.push_back({.name = sample.device, .series = std::vector<SeriesPoints>(inputs_.size())});
  }
  Device& device = devices_[index_[sample.device]];
  const Nanos time = sample.when();
  stated_times_ |= sample.time != kNoTime;
  if (time != kNoTime) {
    late_ += time < device.newest;
    device.newest = std::max(device.newest, time);
    first_ = std::min(first_, time);
    last_ = std::max(last_, time);
  }
  size_t values = 0;
  for (size_t input = 0; input < sample.values.size(); ++input) {
    values += !std::isnan(sample.values[input]);
    SeriesPoints& points = device.series[input];
    const bool room = points.size() < kTelling || (points.size() < kMostPointsEach && kept_ < kMostPoints);
    if (!room || !std::isfinite(sample.values[input])) continue;
    points.push_back({time, sample.values[input]});
    ++kept_;
  }
  values_ += values;
  device.samples += values > 0;
}

template <typename Sign>
bool Trial::Mostly(size_t input, Sign shows) const {
  size_t all = 0, showing = 0;
  for (const Device& device : devices_) {
    const SeriesPoints& points = device.series[input];
    all += points.size();
    showing += shows(points) ? points.size() : 0;
  }
  return showing * 3 > all * 2;
}

// Whether samples lack many of the inputs that their device has.
bool Trial::partial() const {
  const bool one_each = model_.source.topic.find("{field}") != std::string::npos;
  size_t places = 0;
  for (const Device& device : devices_) {
    const size_t inputs = std::ranges::count_if(device.series, [](auto& points) { return !points.empty(); });
    if (one_each && inputs > 1) return true;
    places += device.samples * inputs;
  }
  return values_ * 4 < places * 3;
}

absl::Status Trial::CheckApart(const Findings& findings) const {
  for (const Device& device : devices_) {
    // One input that jumps about is taken at its word, if the device's others do not.
    std::string sign;
    size_t series = 0, signs = 0;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const SeriesPoints& points = device.series[input];
      if (points.empty() || std::ranges::count(findings.cyclic, inputs_[input]) > 0) continue;
      ++series;
      const std::string own = SignOfMerging(points);
      if (!own.empty() && signs++ == 0)
        sign = absl::StrCat(Quoted(inputs_[input]), " of ", Quoted(device.name), " ", own);
    }
    const bool long_form = !model_.source.value.empty() || model_.source.format->one_field;
    if (signs == 0 || (!long_form && signs * 3 < series)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot tell the series apart: ", sign,
        ". If a column or key names them, give it with --device or --field; if they are one series, give --merge"));
  }
  return absl::OkStatus();
}

void Trial::Report(Findings& findings) const {
  findings.Note("Tried on the same data, it reads ", Counted(read_, "sample"), " and skips ", skipped_,
                skipped_ > 0 ? "; the first because " : "", first_problem_, ".");
  if (!fault_.empty()) findings.Note("Then the reading stops at ", fault_, ".");
  size_t series = 0;
  Texts unread;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const size_t count = std::ranges::count_if(devices_, [&](auto& device) { return !device.series[input].empty(); });
    series += count;
    if (count == 0) unread.push_back(inputs_[input]);
  }
  findings.Note("It finds ", more_devices_ ? "more than " : "", series, " series, in ",
                Counted(devices_.size(), "device"), " and ", Counted(inputs_.size(), "input"), ".");
  if (!unread.empty()) findings.Note("No value is read for ", QuotedList(unread), ".");
  if (last_ == kNoTime) return;
  if (late_ == 0) return findings.Note("No sample is late.");
  const char* const advice = !model_.source.topic.empty() ? ""
                             : late_ * 100 >= read_       ? ", so `replay` and `send` need --sort"
                                                          : "; `replay --sort` would put them in order";
  findings.Note(late_, " of the samples ", late_ == 1 ? "is" : "are", " late, as their device has had a later one",
                advice, ".");
}

void Trial::ProposeKinds(Findings& findings) const {
  // Retained messages come in a burst, and a few seconds show no rests.
  const bool timed = last_ != kNoTime, watched = timed && Between(first_, last_) >= kMinute;
  Texts meters, held;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const std::string& name = inputs_[input];
    const bool angle = Mostly(input, [&](auto& points) { return ShowsAngle(points, name); });
    if (angle) findings.cyclic.push_back(name);
    if (timed && !angle && Mostly(input, [&](auto& points) { return ShowsMeter(points, name); })) {
      findings.aggregate[name] = "delta";
      meters.push_back(name);
    } else if (findings.on_change || (watched && Mostly(input, ShowsReportsOnChange))) {
      findings.aggregate[name] = "hold";
      held.push_back(name);
    }
  }
  const auto note = [&](const char* kind, const Texts& names, const char* cure) {
    if (!names.empty()) findings.Note(kind, QuotedList(names), ". ", cure);
  };
  note("Taken for angles in degrees: ", findings.cyclic, "With `cyclic`, 359 lies next to 0.");
  note("Taken for meters, which only rise: ", meters, "With \"delta\", what each row adds is forecast.");
  note("Reported only on change: ", held, "With \"hold\", a value lasts until the next.");
}

void Trial::ProposeRhythm(Findings& findings) const {
  Nanos quickest = kNever, slowest = 0, slowest_unheld = 0;
  bool irregular = false;
  // Retained messages, or those of one sender, come in a burst.
  const bool burst = !stated_times_ && Between(first_, last_) < kSecond / 2;
  for (size_t input = 0; input < inputs_.size() && !burst; ++input) {
    std::vector<Nanos> usual;
    for (const Device& device : devices_) {
      if (const std::vector<Nanos> gaps = GapsOf(device.series[input]); !gaps.empty())
        usual.push_back(gaps[gaps.size() / 2]);
    }
    if (usual.empty()) continue;
    std::ranges::sort(usual);
    const Nanos gap = usual[usual.size() / 2];
    quickest = std::min(quickest, gap);
    slowest = std::max(slowest, gap);
    const auto how = findings.aggregate.find(inputs_[input]);
    if (!findings.on_change && (how == findings.aggregate.end() || how->second != "hold")) {
      slowest_unheld = std::max(slowest_unheld, gap);
    }
    irregular |= Mostly(input, [](const SeriesPoints& points) {
      const std::vector<Nanos> gaps = GapsOf(points);
      return gaps.size() >= kTelling && gaps[gaps.size() * 4 / 5] / 2 > gaps[gaps.size() / 5];
    });
  }
  if (slowest > 0) {
    const bool alike = slowest - quickest <= slowest / 10;
    findings.Note("Readings come ", irregular ? "at irregular times, about " : "", "every ",
                  alike ? "" : Roughly(quickest) + " to ", Roughly(slowest), alike ? "." : ", by input.");
  }

  findings.needs_resample = partial() || !findings.aggregate.empty();
  // A held value needs no reading in each row.
  Nanos step = slowest_unheld > 0 ? slowest_unheld : std::min(quickest, 15 * kMinute);
  const bool listened = !model_.source.topic.empty();
  if (findings.needs_resample || irregular) {
    // A few seconds of listening say little about how often the slowest input comes.
    findings.resample = slowest == 0 || (listened && step < kMinute) ? "1m" : RowFor(step);
    step = ParseDuration(findings.resample).value();
    findings.Note(partial()                 ? "A reading has only some of the inputs, so resample = "
                  : findings.needs_resample ? "So resample = "
                                            : "So try resample = ",
                  Quoted(findings.resample), findings.needs_resample ? " gathers them into rows." : ".");
  } else if (slowest == 0) {
    return findings.Note("There are too few readings to show their rhythm.");
  }
  ProposeHorizon(step, listened ? kNever : Between(first_, last_), findings);
}

absl::Status Trial::Conclude(bool merge, Findings& findings) {
  if (read_ == 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("no sample can be read", skipped_ > 0 ? ": " : "", first_problem_));
  }
  if (skipped_ > read_ && model_.source.topic.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(skipped_, " of the ", skipped_ + read_,
                                                      " rows cannot be read; the first because ", first_problem_));
  }
  for (Device& device : devices_) {
    for (SeriesPoints& points : device.series) std::ranges::stable_sort(points, {}, &SeriesPoint::time);
  }
  Report(findings);
  ProposeKinds(findings);
  if (!merge) TIDEMILL_RETURN_IF_ERROR(CheckApart(findings));
  if (last_ != kNoTime) ProposeRhythm(findings);
  return absl::OkStatus();
}

}  // namespace tidemill
