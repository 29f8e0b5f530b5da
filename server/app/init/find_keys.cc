// Which columns tell series apart. A name may say so. Otherwise the data must: an id parts readings of the same time,
// or its values take turns, whereas a state such as a mode lasts for a while and the readings go on across its changes.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "app/init/judge.h"
#include "app/init/names.h"
#include "base/log.h"
#include "base/random.h"

namespace tidemill {
namespace {

constexpr size_t kMostCompared = 16;                // columns of values
constexpr size_t kMostTogether = 5, kMostIds = 32;  // columns that are tried as one, and the texts of each
constexpr double kFar = 4;                          // as a Leap
// These name series as often as they say how one reading came about.
constexpr char kMarkNames[] = "type kind source";

using Rows = std::vector<size_t>;

// How one column's texts follow one another within the series that are known so far, in the order of time.
struct Turns {
  size_t parts = 0;                  // series that there would be with it
  size_t others = 0;                 // rows that have not their series' commonest text
  size_t parted = 0;                 // rows that share their time with another, and would no longer
  size_t crowd = 1;                  // the most rows of one series and time
  size_t changes = 0;                // from one row to the next
  double by_chance = 0;              // as many changes, were the rows shuffled
  size_t as_written = 0;             // changes in the order of the file
  size_t returns = 0, punctual = 0;  // to an earlier text, and of those the ones after as long as the last time
  size_t daily = 0;                  // and the ones after just a day or a week
  size_t on_beat = 0;                // changes that come as long after a row as that came after the one before

  double mixing() const { return by_chance > 0 ? static_cast<double>(changes) / by_chance : 0; }
  bool concurrent() const { return returns >= 2 && mixing() >= 0.6; }
  bool regular() const { return returns >= kTelling && punctual * 5 >= (returns - std::min(returns, parts)) * 4; }
  // The file has one series after another, and they cover the same times.
  bool in_blocks() const { return concurrent() && as_written * 4 <= changes; }
};

enum class Verdict { kKey, kDoubtful, kNone };

class KeyFinder {
 public:
  explicit KeyFinder(Judgement& judgement) : judgement_(judgement), times_(judgement.times), order_(times_.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](size_t row) { return times_[row]; });
    for (const Column* column : judgement.unused) {
      if (MayBeValue(*column)) values_.push_back(column);
    }
    const auto plain = std::ranges::count_if(values_, [](auto* column) { return IsPlainValue(column->name); });
    long_form_ = plain == 1 && values_.size() <= 2;
    for (const Column* column : judgement.unused) {
      if (MayBeKey(*column)) candidates_.push_back(column);
    }
  }

  absl::StatusOr<Columns> Find(Columns keys) {
    const size_t given = keys.size();
    for (Columns next = Best(keys); !next.empty(); next = Best(keys)) keys.insert(keys.end(), next.begin(), next.end());
    // One that was taken early may say nothing that the later ones do not.
    for (size_t i = keys.size(); i-- > given;) {
      Columns rest = keys;
      rest.erase(rest.begin() + static_cast<ptrdiff_t>(i));
      const std::vector<Rows> series = SeriesOf(rest);
      if (Judge(*keys[i], series, Follow(*keys[i], series)) == Verdict::kNone) keys = std::move(rest);
    }
    const std::vector<Rows> series = SeriesOf(keys);
    for (const Column* column : candidates_) {
      if (judgement_.hints.merge || Judge(*column, series, Follow(*column, series)) != Verdict::kDoubtful) continue;
      const std::string name = Quoted(column->name);
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot tell whether ", name, " names separate series or is a state of one. If it names them, give --device ",
          name, " or --field ", name, IsSparse(*column) ? ", and fill it in where it is empty" : "",
          "; if not, give --merge"));
    }
    return keys;
  }

 private:
  bool MayBeKey(const Column& column) const {
    if (column.distinct < (column.tag && column.filled < column.texts.size() ? 3 : 2)) return false;
    if (column.tag) return true;
    if (NamingOf(column.name) == Naming::kCalendar || HoldsTimes(column)) return false;
    if (std::ranges::count(values_, &column) > 0 && (values_.size() == 1 || IsPlainValue(column.name))) return false;
    if (!IsSparse(column)) return true;
    const Naming naming = NamingOf(column.name);
    return column.is_numeric() ? column.whole && naming <= Naming::kMaybeField : naming <= Naming::kUnknown;
  }

  // As a key, it would cost the many rows that lack it.
  static bool IsSparse(const Column& column) {
    const size_t rows = column.texts.size();
    if (column.tag) return false;
    if (column.filled < rows && column.distinct < 3) return true;
    return column.filled * 2 <= rows || (column.is_numeric() && column.numeric * 20 < rows * 19);
  }

  std::vector<Rows> SeriesOf(const Columns& keys) const {
    const Grouping groups = judgement_.topics.SplitBy(keys);
    std::vector<Rows> series(groups.count);
    for (const size_t row : order_) series[groups.of_row[row]].push_back(row);
    return series;
  }

  Columns Best(const Columns& keys) const {
    const std::vector<Rows> series = SeriesOf(keys);
    const Column* best = nullptr;
    std::tuple<Naming, ptrdiff_t, bool, size_t> best_rank;
    for (const Column* column : candidates_) {
      const Turns turns = Follow(*column, series);
      if (Judge(*column, series, turns) != Verdict::kKey) continue;
      // A unit parts some of what a name would, so of the weaker names the one that parts the most comes first.
      Naming naming = NamingOf(column->name);
      if (naming == Naming::kMaybeField) naming = Naming::kMaybeDevice;
      if (IsOneOf(column->name, "unit units uom unitofmeasurement")) naming = Naming::kState;
      const std::tuple rank(naming, -static_cast<ptrdiff_t>(turns.parted), column->is_numeric(), column->distinct);
      if (best == nullptr || rank < best_rank) std::tie(best, best_rank) = std::pair(column, rank);
    }
    return best != nullptr ? Columns{best} : Together(series);
  }

  // Two ids, such as a site and a sensor, each hide how steady the readings of the other are. The fewest will do.
  Columns Together(const std::vector<Rows>& series) const {
    Columns ids;
    for (const Column* column : candidates_) {
      const bool suits = NamingOf(column->name) != Naming::kState && column->whole && column->distinct <= kMostIds;
      if (!suits || IsSparse(*column) || ids.size() == kMostTogether || judgement_.hints.merge) continue;
      const Turns turns = Follow(*column, series);
      if (Judge(*column, series, turns) == Verdict::kDoubtful) return {};
      if (turns.returns >= kTelling) ids.push_back(column);
    }
    for (int size = 2; size <= std::ssize(ids); ++size) {
      for (unsigned chosen = 0; chosen < 1U << ids.size(); ++chosen) {
        if (std::popcount(chosen) != size) continue;
        Columns columns;
        for (size_t i = 0; i < ids.size(); ++i) {
          if ((chosen >> i & 1) != 0) columns.push_back(ids[i]);
        }
        const Column joined{.codes = judgement_.topics.SplitBy(columns).of_row};
        const Turns turns = Follow(joined, series);
        if (turns.concurrent() && turns.parts * 5 <= times_.size() && Leaps(joined, series).first > 2 * kFar)
          return columns;
      }
    }
    return {};
  }

  Turns Follow(const Column& column, const std::vector<Rows>& series) const {
    Turns turns;
    for (const Rows& rows : series) {
      FollowSeries(column, rows, turns);
      Rows written = rows;
      std::ranges::sort(written);
      for (size_t i = 1; i < written.size(); ++i) {
        turns.as_written += column.codes[written[i]] != column.codes[written[i - 1]];
      }
    }
    return turns;
  }

  bool KeepsBeat(const Rows& rows, size_t i) const {
    const Nanos first = times_[rows[i - 2]], second = times_[rows[i - 1]];
    if (first == kNoTime) return false;
    const Nanos gap = Between(first, second);
    return std::abs(Between(second, times_[rows[i]]) - gap) < gap / 50;
  }

  void FollowSeries(const Column& column, const Rows& rows, Turns& turns) const {
    struct Seen {
      size_t count = 0, place = 0, stride = 0;
      Nanos gap = 0;
    };
    absl::flat_hash_map<int, Seen> seen;
    size_t first_of_time = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Nanos time = times_[rows[i]];
      if (time == kNoTime || time != times_[rows[first_of_time]]) first_of_time = i;
      Seen& last = seen[column.codes[rows[i]]];
      turns.crowd = std::max(turns.crowd, i + 1 - first_of_time);
      turns.parted += i > first_of_time && (last.count == 0 || last.place < first_of_time);
      turns.changes += i > 0 && (last.count == 0 || last.place + 1 < i);
      turns.on_beat += i > 1 && (last.count == 0 || last.place + 1 < i) && KeepsBeat(rows, i);
      const Nanos before = times_[rows[last.place]];
      const Nanos gap = before == kNoTime ? 0 : Between(before, time);
      if (last.count > 0 && last.place + 1 < i) {
        ++turns.returns;
        turns.punctual += i - last.place == last.stride || (gap > 0 && std::abs(gap - last.gap) < gap / 10);
        turns.daily += gap == kDay || gap == 7 * kDay;
      }
      last = {last.count + 1, i, i - last.place, gap};
    }
    size_t most = 0;
    double alike = 0;
    for (const auto& [code, each] : seen) {
      most = std::max(most, each.count);
      alike += static_cast<double>(each.count * each.count) / static_cast<double>(rows.size());
    }
    turns.parts += seen.size();
    turns.others += rows.size() - most;
    turns.by_chance += static_cast<double>(rows.size()) - alike;
  }

  // How many times as far `value` moves where `column` changes, as between readings that have the same text there.
  // Nothing if the column decides the value outright.
  std::optional<double> Leap(const Column& column, const Column& value, const std::vector<Rows>& series) const {
    double across = 0, within = 0;
    size_t changes = 0, steps = 0;
    for (const Rows& rows : series) {
      absl::flat_hash_map<int, double> last;
      std::optional<size_t> previous;
      for (const size_t row : rows) {
        const double number = value.numbers[row];
        if (std::isnan(number) || judgement_.bad[row]) continue;
        if (previous && column.codes[*previous] != column.codes[row]) {
          across += std::abs(number - value.numbers[*previous]);
          ++changes;
        }
        const auto [own, added] = last.try_emplace(column.codes[row], number);
        within += std::abs(number - std::exchange(own->second, number));
        steps += !added;
        previous = row;
      }
    }
    if (changes == 0 || steps < 4 || within == 0) return std::nullopt;
    return across / static_cast<double>(changes) / (within / static_cast<double>(steps));
  }

  // The least and the greatest Leap of the values.
  std::pair<double, double> Leaps(const Column& column, const std::vector<Rows>& series) const {
    std::vector<double> leaps;
    for (const Column* value : values_) {
      if (value == &column || leaps.size() == kMostCompared) continue;
      if (const std::optional<double> leap = Leap(column, *value, series)) leaps.push_back(*leap);
    }
    if (leaps.empty()) return {0, 0};
    return {std::ranges::min(leaps), std::ranges::max(leaps)};
  }

  // Whether some input has values under two of its texts. If not, it only says which inputs a reading has.
  bool SharesValues(const Column& column, const std::vector<Rows>& series) const {
    return std::ranges::any_of(values_, [&](const Column* value) {
      return value != &column && std::ranges::any_of(series, [&](const Rows& rows) {
               std::optional<int> code;
               return std::ranges::any_of(rows, [&](size_t row) {
                 return !std::isnan(value->numbers[row]) &&
                        std::exchange(code, column.codes[row]).value_or(column.codes[row]) != column.codes[row];
               });
             });
    });
  }

  // Whether its numbers move little from one reading to the next, compared with how they spread.
  static bool Drifts(const Column& column, const std::vector<Rows>& series) {
    double near = 0, far = 0;
    for (const Rows& rows : series) {
      for (size_t i = 1; i < rows.size(); ++i) {
        const double number = column.numbers[rows[i]], before = column.numbers[rows[i - 1]];
        const double other = column.numbers[rows[Mix(i) % rows.size()]];
        if (std::isnan(number + before + other)) continue;
        near += std::abs(number - before);
        far += std::abs(number - other);
      }
    }
    return near < 0.7 * far;
  }

  bool IsKeyByName(const Column& column, const Turns& turns) const {
    const Naming naming = NamingOf(column.name);
    const size_t rows = times_.size();
    if (column.tag) return true;
    if (naming <= Naming::kField) return column.whole || column.words > 0;
    if (column.is_numeric()) {
      return naming <= Naming::kMaybeField && column.whole && turns.parts * 2 <= rows && turns.concurrent();
    }
    // In a few messages, each device may have spoken only once.
    const bool repeats = turns.parts * 2 <= rows;
    if (naming <= Naming::kMaybeField)
      return repeats ||
             rows < (IsOneOf(column.name, "name sensor node serial serialnumber sn address addr") ? 100 : kTelling);
    const bool describes = IsOneOf(column.name, "label description") && turns.concurrent() && turns.others * 3 >= rows;
    return (naming == Naming::kUnknown || describes) && long_form_ && repeats;
  }

  // One series goes on across its changes, at its own beat and level, as where some readings are marked as estimated.
  bool OnlyMarks(const Column& column, const std::vector<Rows>& series, const Turns& turns) const {
    if (column.tag || (NamingOf(column.name) != Naming::kUnknown && !IsOneOf(column.name, kMarkNames))) {
      return false;
    }
    // Series that are polled in turn keep a beat too.
    if (turns.concurrent() && turns.others * 4 > times_.size()) return false;
    const bool beat = turns.parted == 0 && turns.on_beat + series.size() >= turns.changes * 9 / 10 && turns.on_beat > 0;
    const double leap = beat ? Leaps(column, series).second : 0;
    return leap > 0 && leap <= kFar;
  }

  // Such as the channel that only some kinds of sensor have. That costs rows, so the user must choose it.
  Verdict JudgeSparse(const Column& column, const std::vector<Rows>& series, const Turns& turns) const {
    if (!turns.concurrent() || turns.others < 4 || turns.parts * 3 > times_.size()) return Verdict::kNone;
    if (!SharesValues(column, series)) return Verdict::kNone;
    const bool named = NamingOf(column.name) <= Naming::kMaybeField && !IsOneOf(column.name, kMarkNames);
    const bool apart = Leaps(column, series).second > kFar && (named || turns.regular());
    return apart || turns.parted * 4 >= turns.others ? Verdict::kDoubtful : Verdict::kNone;
  }

  Verdict Judge(const Column& column, const std::vector<Rows>& series, const Turns& turns) const {
    if (turns.parts == series.size() || OnlyMarks(column, series, turns)) return Verdict::kNone;
    return IsSparse(column) ? JudgeSparse(column, series, turns) : JudgeFilled(column, series, turns);
  }

  Verdict JudgeFilled(const Column& column, const std::vector<Rows>& series, const Turns& turns) const {
    const Naming naming = NamingOf(column.name);
    if (naming >= Naming::kMaybeField && !column.tag && !SharesValues(column, series)) return Verdict::kNone;
    if (IsKeyByName(column, turns)) return Verdict::kKey;
    // A reading parts them too, but has more values than there are readings of one time.
    const bool few = turns.parts <= 2 * turns.crowd * series.size();
    const bool repeats = turns.parts * 2 <= times_.size();
    const bool parts_times = turns.parted * 4 >= turns.others && few && (repeats || !column.is_numeric());
    if (parts_times && (!judgement_.hints.merge || naming <= Naming::kMaybeField)) return Verdict::kKey;
    // A number with a fraction may be one of a few depths or heights.
    if (turns.parts * 3 > times_.size() || (!column.whole && column.distinct > kTelling)) return Verdict::kNone;
    if (turns.in_blocks() && column.whole &&
        (naming != Naming::kState || turns.as_written + series.size() == turns.parts)) {
      return Verdict::kKey;
    }
    if (judgement_.hints.merge) return Verdict::kNone;
    return turns.concurrent() ? JudgeConcurrent(column, series, turns) : JudgeLasting(column, series, turns);
  }

  Verdict JudgeConcurrent(const Column& column, const std::vector<Rows>& series, const Turns& turns) const {
    if (turns.daily * 2 > turns.returns && column.distinct >= 7) return Verdict::kNone;  // an hour or a weekday
    const bool apart = Leaps(column, series).second > kFar, state = NamingOf(column.name) == Naming::kState;
    if (apart && turns.regular()) return Verdict::kKey;
    if (state && !(long_form_ && apart)) return Verdict::kNone;
    if (!state && !column.is_numeric() && (apart || turns.regular())) return Verdict::kKey;
    if (turns.mixing() < 0.75 || turns.others * 10 < times_.size() || times_.size() < kTelling) return Verdict::kNone;
    if (column.is_numeric() && (!column.whole || (!turns.regular() && Drifts(column, series)))) return Verdict::kNone;
    // Readings jump about too, so a number is in doubt only if other values jump with it, or if it counts off from 1.
    const double first = MayBeValue(column) ? 1 : 0;
    const bool counts_off = turns.regular() && std::ranges::all_of(column.numbers, [&](double number) {
                              return number >= first && number <= static_cast<double>(column.distinct);
                            });
    return !column.is_numeric() || apart || counts_off ? Verdict::kDoubtful : Verdict::kNone;
  }

  // Its texts last, as those of a state do. But so do the names of series that were logged in turn.
  Verdict JudgeLasting(const Column& column, const std::vector<Rows>& series, const Turns& turns) const {
    const Naming naming = NamingOf(column.name);
    const bool named = naming <= Naming::kMaybeField;
    const bool in_turn = turns.returns == 0 && turns.parts * kTelling <= times_.size();
    if (naming == Naming::kState || !column.whole || SuggestsMeter(column.name)) return Verdict::kNone;
    if (column.is_numeric() && !named) {
      // A switch has a 0.
      const bool numbered = in_turn && std::ranges::count(column.numbers, 0.0) == 0;
      return numbered && Leaps(column, series).first > 2 * kFar ? Verdict::kDoubtful : Verdict::kNone;
    }
    if (named && in_turn) return Verdict::kKey;
    if (Leaps(column, series).first <= kFar) return Verdict::kNone;
    return named || turns.returns == 0 ? Verdict::kKey : Verdict::kDoubtful;
  }

  Judgement& judgement_;
  const std::vector<Nanos>& times_;
  Rows order_;  // of time
  Columns values_, candidates_;
  bool long_form_ = false;
};

}  // namespace

bool MayBeValue(const Column& column) {
  if (column.tag || HoldsTimes(column) || IsHousekeeping(column.name)) return false;
  // An export of many entities has the words of some among the numbers of others.
  if (IsPlainValue(column.name)) return column.numeric > 0;
  const Naming naming = NamingOf(column.name);
  const bool id = naming <= Naming::kField || (naming == Naming::kMaybeDevice && HasWord(column.name, "id serial sn"));
  return column.is_numeric() && !(id && column.whole);
}

absl::StatusOr<Columns> FindKeys(Judgement& judgement) {
  Columns given;
  for (const Column* column : judgement.unused) {
    const Hints& hints = judgement.hints;
    if (std::ranges::count(hints.device, column->name) + std::ranges::count(hints.field, column->name) > 0) {
      given.push_back(column);
    }
  }
  for (const Column* column : given) std::erase(judgement.unused, column);
  absl::StatusOr<Columns> keys = KeyFinder(judgement).Find(std::move(given));
  for (const Column* column : keys.value_or(Columns())) std::erase(judgement.unused, column);
  return keys;
}

}  // namespace tidemill
