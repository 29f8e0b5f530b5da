#include "learn/incidents/silence.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "base/status.h"
#include "learn/devices/gone.h"
#include "learn/incidents/wording.h"

namespace tidemill {
namespace {

constexpr float kLeastPatience = 10;     // seconds; networks and processes pause for less
constexpr size_t kCrowd = 10;            // devices, which are an outage if they are most of the fleet
constexpr size_t kSearchesInARound = 8;  // of a file's devices, at most
constexpr double kLongestStep = 366 * kDaySeconds;
constexpr Nanos kLongestClock = kNever / 2, kExcusedFor = 90 * kDay;

Nanos InNanos(double seconds) { return static_cast<Nanos>(std::min(seconds, kLongestStep) * kSecond); }

}  // namespace

float SilenceWatch::PatienceOf(const Sender& sender, bool gone) const {
  if (gone) return kLeastPatience;
  const float patience = hold_for_ > 0 ? static_cast<float>(ToSeconds(hold_for_)) : sender.rhythm.patience();
  return patience > 0 ? std::max(patience, kLeastPatience) : 0;
}

SilenceWatch::Entry& SilenceWatch::EntryOf(Sender& sender) {
  if (sender.place != Sender::kNowhere) return entries_[sender.place];
  sender.place = entries_.size();
  return entries_.emplace_back(Entry{.heard = clock_, .sender = &sender});
}

void SilenceWatch::Remove(Sender& sender) {
  if (sender.place == Sender::kNowhere) return;
  entries_.back().sender->place = sender.place;
  entries_[sender.place] = entries_.back();
  entries_.pop_back();
  sender.place = Sender::kNowhere;
}

Ledger SilenceWatch::LedgerOf(Sender& sender, Nanos time) {
  return {host_.NameOf(*sender.state), time, static_cast<uint64_t>(sender.last), kinds_, sender.state->open, records_};
}

absl::Status SilenceWatch::Hear(const Sample& sample, Sender& sender) {
  const Nanos time = sample.when();
  if (time == kNoTime) return absl::OkStatus();
  const bool from_file = sample.arrival == kNoTime;
  const double gap = sender.last == kNoTime ? 0 : ToSeconds(Between(sender.last, time));
  if (from_file) TIDEMILL_RETURN_IF_ERROR(FollowFile(time, gap, sender));
  if (SaysGone(sample)) {
    HearGone(sender);
    return absl::OkStatus();
  }

  Entry& entry = EntryOf(sender);
  const double unheard = Quiet(entry, clock_);
  if (entry.silent) {
    TIDEMILL_RETURN_IF_ERROR(host_.Drain());
    entry.silent = false;
    sender.last_length = static_cast<float>(unheard);
    LedgerOf(sender, from_file ? time : sample.arrival)
        .Resolve(IncidentKind::kSilent, "", kMissing,
                 absl::StrCat("the device is reporting again, after ",
                              Lasting(entry.gone ? unheard : std::max(unheard, gap))));
  }
  // A device that hands in its readings in batches is heard less often than their times say.
  if (unheard > 2 * gap && !Covered(entry)) sender.rhythm.AddLong(unheard);
  if (gap > 0) sender.rhythm.Add(gap);
  // A late sample leaves the newest time alone, unless that was so far ahead as to be wrong.
  if (gap >= 0 || -gap > 16 * entry.patience) sender.last = time;
  sender.arrival = sample.arrival;
  entry.heard = clock_;
  entry.gone = false;
  entry.patience = PatienceOf(sender);
  if (entry.patience > 0) shortest_ = std::min(shortest_, entry.patience);

  if (!from_file || ++unsearched_ * kSearchesInARound < entries_.size() ||
      ToSeconds(clock_ - searched_) < shortest_ / 8)
    return absl::OkStatus();
  return Search(clock_);
}

// That is no sign of life. A device with a rhythm will soon be overdue by it.
void SilenceWatch::HearGone(Sender& sender) {
  if (hold_for_ == 0 || sender.place == Sender::kNowhere) return;
  Entry& entry = entries_[sender.place];
  if (std::exchange(entry.gone, true) || entry.silent) return;
  // An outage that covers it still does.
  if (!Covered(entry)) entry.heard = clock_;
  entry.patience = PatienceOf(sender, /*gone=*/true);
  shortest_ = std::min(shortest_, entry.patience);
}

// A gap in which no device reported is one incident for a fleet, and none for a lone device, whose logger may have been
// off. It takes two devices to show one, so a wild timestamp or a wrong clock moves the fleet's by one step at most.
absl::Status SilenceWatch::FollowFile(Nanos time, double gap, const Sender& sender) {
  if (file_time_ == kNoTime) now_ = file_time_ = time;
  const double ahead = ToSeconds(Between(file_time_, time)), patience = PatienceOf(sender);
  const uint64_t leaper = std::exchange(leaper_, 0);
  if (ahead <= 0) return absl::OkStatus();
  double step = std::min(ahead, patience > 0 ? std::max(gap, 0.0) : ahead);
  if (patience == 0 || ahead <= patience) {
    if (patience == 0 && ahead > 16.0 * shortest_) return absl::OkStatus();
    file_time_ = time;
  } else if (gap <= patience) {  // it goes on at a time that the others have not reached
    file_time_ = Later(file_time_, InNanos(step));
  } else {
    leaper_ = StableHash(host_.NameOf(*sender.state)) | 1;
    if (leaper == 0 || leaper == leaper_) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(host_.Drain());
    if (!Excuses(ahead)) OpenOutage(entries_.size(), patience, Later(file_time_, InNanos(patience)));
    now_ = file_time_ = time;
    ResolveOutage();
    step = sender.rhythm.usual();
  }
  now_ = time;
  clock_ = std::min(clock_ + InNanos(step), kLongestClock);
  return absl::OkStatus();
}

absl::Status SilenceWatch::Check(Nanos elapsed, Nanos now) {
  now_ = now;
  // A device may have been heard just before the clock moves, so it is judged by the clock as it was.
  return Search(std::exchange(clock_, std::min(Later(clock_, std::max<Nanos>(elapsed, 0)), kLongestClock)));
}

Nanos SilenceWatch::period() const {
  if (!outage_.empty()) return 2 * kSecond;
  return std::isinf(shortest_) ? kNever : std::clamp(InNanos(shortest_ / 10), kSecond, 60 * kSecond);
}

double SilenceWatch::Overdue(const Sender& sender) const {
  if (sender.place == Sender::kNowhere) return 0;
  const Entry& entry = entries_[sender.place];
  // A forecast grows old while the service is down, too.
  const bool dated = now_ != kNoTime && sender.arrival != kNoTime;
  const double quiet = ToSeconds(std::max(clock_ - entry.heard, dated ? Between(sender.arrival, now_) : 0));
  const bool overdue = entry.patience > 0 && quiet > entry.patience + ToSeconds(std::min(period(), 60 * kSecond));
  if (!entry.silent && !entry.gone && !overdue) return 0;
  if (hold_for_ == 0) return std::max(quiet / sender.rhythm.usual(), 1.0);
  return std::max((entry.gone ? ToSeconds(clock_ - entry.heard) : quiet - entry.patience) / ToSeconds(row_), 1.0);
}

SilenceWatch::Census SilenceWatch::Count(Nanos clock) {
  Census census;
  float soonest = shortest_ = INFINITY;
  // That held values have not changed for a while points to an outage only once some have lapsed.
  const bool quiet_tells = hold_for_ == 0 || std::ranges::any_of(entries_, [&](const Entry& entry) {
                             return !entry.gone && !entry.silent && Quiet(entry, clock) > entry.patience;
                           });
  for (Entry& entry : entries_) {
    if (entry.patience == 0 || entry.silent) continue;
    shortest_ = std::min(shortest_, entry.patience);
    const double quiet = Quiet(entry, clock);
    const bool late = quiet > entry.patience / 2 && (quiet_tells || entry.gone);
    // One that has stayed away since the last outage is no sign of another.
    if (late && (!outage_.empty() || entry.heard > outage_clock_)) ++census.late;
    if (!late) ++census.on_time;
    if (quiet <= entry.patience || Covered(entry)) continue;
    census.overdue.push_back(&entry);
    soonest = std::min(soonest, entry.patience);
  }
  if (outage_.empty() && census.overdue.empty()) return census;
  if (outage_.empty() && hold_for_ > 0) {
    census.alive = census.on_time;
    return census;
  }
  census.alive = std::ranges::count_if(entries_, [&](const Entry& entry) {
    return outage_.empty() ? ToSeconds(clock - entry.heard) <= soonest / 2
                           : !Covered(entry) && !entry.silent && !entry.gone;
  });
  return census;
}

absl::Status SilenceWatch::Search(Nanos clock) {
  searched_ = clock_;
  unsearched_ = 0;
  Census census = Count(clock);
  if (outage_.empty() && census.overdue.empty()) return absl::OkStatus();
  TIDEMILL_RETURN_IF_ERROR(host_.Drain());
  if (!outage_.empty() && census.alive >= census.late) {
    ResolveOutage();
    return absl::OkStatus();
  }
  if (outage_.empty() && census.late >= (census.alive == 0 ? 2 : std::max(kCrowd, census.on_time + 1))) {
    double longest = 0;
    for (const Entry* entry : census.overdue) longest = std::max(longest, Quiet(*entry, clock));
    if (Excuses(longest)) return absl::OkStatus();
    OpenOutage(census.late, longest, now_);
    outage_clock_ = clock;
    return absl::OkStatus();
  }
  // Their places depend on when the model was last restored.
  std::ranges::sort(census.overdue, {},
                    [&](const Entry* entry) -> const std::string& { return host_.NameOf(*entry->sender->state); });
  for (Entry* entry : census.overdue) {
    Sender& sender = *entry->sender;
    const double quiet = ToSeconds(clock - entry->heard);
    host_.WillChange(*sender.state);
    entry->silent = true;
    sender.opened = now_;
    LedgerOf(sender, now_)
        .Open({.kind = IncidentKind::kSilent,
               .started = Later(now_, -InNanos(quiet)),
               .score = ScoreAgainst(quiet, entry->patience),
               .summary = SummaryOf(*entry, quiet)});
  }
  return absl::OkStatus();
}

std::string SilenceWatch::SummaryOf(const Entry& entry, double quiet) const {
  if (entry.gone) return absl::StrCat("the device has been reported as gone for ", Lasting(quiet));
  return absl::StrCat("the device has sent nothing for ", Lasting(quiet),
                      hold_for_ > 0 ? ", which is longer than hold_for"
                                    : ", where it usually reports every " + Lasting(entry.sender->rhythm.usual()));
}

void SilenceWatch::OpenOutage(size_t devices, double seconds, Nanos time) {
  FleetLedger(time).Open(
      {.kind = IncidentKind::kSilent,
       .started = Later(time, -InNanos(seconds)),
       .value = static_cast<double>(devices),
       .score = 1,
       .summary = absl::StrCat(devices, " of ", entries_.size(), " devices have fallen silent together, for ",
                               Lasting(seconds), ", which points to the network or the broker")});
}

// Those that have not come back yet get their whole patience again.
void SilenceWatch::ResolveOutage() {
  amnesty_ = clock_;
  if (outage_.empty()) return;
  outage_started_ = outage_[0].started;
  outage_length_ = static_cast<float>(ToSeconds(Later(now_, -std::max(outage_started_, kNoTime + 1))));
  FleetLedger(now_).Resolve(IncidentKind::kSilent, "", kMissing,
                            absl::StrCat("the fleet's outage is over, after ", Lasting(outage_length_)));
}

void SilenceWatch::Excuse(const Incident& incident, bool was_open, Sender* sender) {
  if (sender == nullptr) {
    if (!outage_.empty() && outage_[0].started <= incident.time) ResolveOutage();
    const double length = incident.time >= outage_started_ ? outage_length_ : SecondsToOpen(incident);
    excused_outage_ = std::max(Excuses(0) ? excused_outage_ : 0, static_cast<float>(1.5 * length));
    excused_until_ = std::min(clock_ + kExcusedFor, kLongestClock);
    return;
  }
  Entry& entry = EntryOf(*sender);
  sender->rhythm.Excuse(was_open                          ? Quiet(entry, clock_)
                        : incident.time == sender->opened ? sender->last_length
                                                          : SecondsToOpen(incident));
  entry.patience = PatienceOf(*sender, entry.gone);
}

void SilenceWatch::Transfer(Archive& archive) {
  archive(now_, shortest_, unsearched_, file_time_, leaper_, outage_, excused_outage_, excused_until_, outage_started_,
          outage_length_);
  for (Nanos* clock : {&clock_, &amnesty_, &searched_}) archive.Within(*clock, 0, kLongestClock);
  archive.Within(outage_clock_, -1, kLongestClock);
  archive.Require(shortest_ > 0);
}

void SilenceWatch::Transfer(Archive& archive, Sender& sender) {
  Entry stored = sender.place != Sender::kNowhere ? entries_[sender.place] : Entry();
  archive(sender.last, sender.arrival, sender.opened, sender.rhythm, sender.last_length, stored.silent, stored.gone);
  archive.Within(stored.heard, 0, kLongestClock);
  if (!archive.reading() || sender.last == kNoTime) return;
  const bool silent =
      stored.silent && std::ranges::count(sender.state->open, IncidentKind::kSilent, &Incident::kind) > 0;
  const bool gone = stored.gone && hold_for_ > 0;
  EntryOf(sender) = {stored.heard, PatienceOf(sender, gone), silent, gone, &sender};
}

void SilenceWatch::Adopt(Sender& sender) {
  if (sender.place == Sender::kNowhere) return;
  Entry& entry = entries_[sender.place];
  entry.heard = clock_;
  if (entry.patience > 0) shortest_ = std::min(shortest_, entry.patience);
}

}  // namespace tidemill
