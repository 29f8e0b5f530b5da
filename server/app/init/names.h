// What the names of columns and the levels of topics suggest. A nested value is judged by its last key.
#pragma once

#include <string>

namespace tidemill {

std::string LastKey(const std::string& name);
// `words` are parted by spaces. Letter case, spaces and underscores do not count.
bool IsOneOf(const std::string& name, const char* words);
// Whether one of the words of "windDir_deg (avg)" is among `words`.
bool HasWord(const std::string& name, const char* words);

enum class Naming {  // from the surest sign of a series to the surest sign of none
  kDevice,
  kField,        // it says which quantity a value is
  kMaybeDevice,  // such as "sensor" or "zone", which a reading may be called too
  kMaybeField,   // such as "name" or "type"
  kUnknown,
  kState,  // such as "mode", which varies within one series
  kHousekeeping,
  kCalendar,
};
Naming NamingOf(const std::string& name);

// Of the radio link, the firmware or the logger, which nobody wants a forecast of.
bool IsHousekeeping(const std::string& name);
// Such as "value", which does not say of what.
bool IsPlainValue(const std::string& name);
bool SuggestsTime(const std::string& name);
bool SuggestsMeter(const std::string& name);

}  // namespace tidemill
