#include "formats/text/compact_date.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <iterator>

#include "base/clock.h"

namespace tidemill {
namespace {

// `pairs` has a letter for each two digits: C for the century, and the others as in strptime.
struct DateLayout {
  std::string_view pairs;
  const char* format;
};
constexpr DateLayout kDateLayouts[] = {
    {"ymd", "%y%m%d"},
    {"Cymd", "%E4Y%m%d"},
    {"dmCy", "%d%m%E4Y"},
    {"mdCy", "%m%d%E4Y"},
    {"ymdH", "%y%m%d%H"},
    {"CymdH", "%E4Y%m%d%H"},
    {"dmCyH", "%d%m%E4Y%H"},
    {"ymdHM", "%y%m%d%H%M"},
    {"dmyHM", "%d%m%y%H%M"},
    {"mdyHM", "%m%d%y%H%M"},
    {"CymdHM", "%E4Y%m%d%H%M"},
    {"dmCyHM", "%d%m%E4Y%H%M"},
    {"mdCyHM", "%m%d%E4Y%H%M"},
    {"ymdHMS", "%y%m%d%H%M%S"},
    {"dmyHMS", "%d%m%y%H%M%S"},
    {"mdyHMS", "%m%d%y%H%M%S"},
    {"CymdHMS", "%E4Y%m%d%H%M%S"},
    {"dmCyHMS", "%d%m%E4Y%H%M%S"},
    {"mdCyHMS", "%m%d%E4Y%H%M%S"},
};

bool PairFits(char letter, int pair) {
  switch (letter) {
    case 'C':
      return pair == 19 || pair == 20;
    case 'm':
      return pair >= 1 && pair <= 12;
    case 'd':
      return pair >= 1 && pair <= 31;
    case 'H':
      return pair < 24;
    case 'y':
      return true;
    default:
      return pair < 60;
  }
}

std::string_view WholePart(std::string_view text) { return text.substr(0, text.find_first_of(".,")); }

}  // namespace

uint32_t CompactDateLayouts(std::string_view text) {
  text = WholePart(text);
  if (!std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; })) return 0;
  if (text.size() == 15 || text.size() == 17) text.remove_suffix(3);  // milliseconds
  uint32_t layouts = 0;
  for (size_t layout = 0; layout < std::size(kDateLayouts); ++layout) {
    const std::string_view pairs = kDateLayouts[layout].pairs;
    bool fits = text.size() == 2 * pairs.size();
    for (size_t i = 0; fits && i < pairs.size(); ++i) {
      fits = PairFits(pairs[i], 10 * (text[2 * i] - '0') + text[2 * i + 1] - '0');
    }
    if (fits) layouts |= uint32_t{1} << layout;
  }
  return layouts;
}

const char* CompactDateFormat(uint32_t layouts) { return kDateLayouts[std::countr_zero(layouts)].format; }

bool IsRecentTimestamp(std::string_view text) {
  text = WholePart(text);
  if (text.size() < 10 || text.size() % 3 != 1) return false;
  int64_t seconds = 0;
  text = text.substr(0, 10);
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return seconds >= 1'000'000'000 && seconds <= (WallTime() + 366 * kDay) / kSecond;
}

}  // namespace tidemill
