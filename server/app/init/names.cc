#include "app/init/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <vector>

#include "formats/text/text.h"

namespace tidemill {
namespace {

bool Lists(const char* words, const std::string& word) {
  return !word.empty() && word.find(' ') == std::string::npos &&
         (' ' + std::string(words) + ' ').find(' ' + word + ' ') != std::string::npos;
}

// In small letters. Digits part words, and are none.
std::vector<std::string> WordsOf(const std::string& name) {
  std::vector<std::string> words(1);
  char previous = 0;
  for (const char letter : name) {
    const bool part = absl::ascii_isalpha(letter) || !absl::ascii_isascii(letter);
    const bool begins = absl::ascii_isupper(letter) && absl::ascii_islower(previous);
    if ((!part || begins) && !words.back().empty()) words.emplace_back();
    if (part) words.back() += absl::ascii_tolower(letter);
    previous = letter;
  }
  if (words.size() > 1 && words.back().empty()) words.pop_back();
  return words;
}

bool EndsAsAnId(const std::string& name) { return Lists("id uuid guid eui mac serial imei", WordsOf(name).back()); }

}  // namespace

std::string LastKey(const std::string& name) { return name.starts_with('/') ? name.substr(name.rfind('/') + 1) : name; }

bool IsOneOf(const std::string& name, const char* words) { return Lists(words, Loosely(LastKey(name))); }

bool HasWord(const std::string& name, const char* words) {
  return std::ranges::any_of(WordsOf(name), [&](const std::string& word) { return Lists(words, word); });
}

Naming NamingOf(const std::string& name) {
  if (IsOneOf(name,
              "device deviceid devicename dev deveui station stationid stationname sensorid machine machineid meterid "
              "nodeid src host hostname bn mac macaddress imei")) {
    return Naming::kDevice;
  }
  if (IsOneOf(name,
              "field fieldname entityid statisticid tag tagname tagid tagpath metric metricname variable variablename "
              "varname parameter param measurand pointname datapoint signalname itemid itemname")) {
    return Naming::kField;
  }
  if (IsOneOf(
          name,
          "name id type kind quantity measurement measure key item point signal property attribute series sensortype "
          "sensorname entity browsename displayname unit units uom unitofmeasurement")) {
    return Naming::kMaybeField;
  }
  if (IsOneOf(name,
              "sensor node meter site location room zone area line channel ch phase asset plant building inverter "
              "turbine pump probe well string serialnumber sn address addr slave topic source")) {
    return Naming::kMaybeDevice;
  }
  if (IsHousekeeping(name)) return Naming::kHousekeeping;
  if (EndsAsAnId(name)) return Naming::kMaybeDevice;
  if (IsOneOf(name, "year month day hour minute second week weekday dayofweek dow doy hr")) return Naming::kCalendar;
  const bool state =
      HasWord(LastKey(name),
              "mode status state note notes comment remark remarks message text description weather "
              "condition conditions cond sky summary icon direction dir wd cbwd action event label class fault "
              "alarm error quality flag tariff shift operator batch product recipe season trend");
  return state ? Naming::kState : Naming::kUnknown;
}

bool IsHousekeeping(const std::string& name) {
  std::vector<std::string> keys = absl::StrSplit(name, '/');
  // In a tag's path, as opposed to a JSON pointer, "Table" or "Channel" is a part of the plant.
  if (!name.starts_with('/')) keys.erase(keys.begin(), keys.end() - 1);
  return std::ranges::any_of(keys, [](const std::string& key) {
    return IsOneOf(
        key,
        "# bdseq berry channel consumedairtime contextid entryid eventid fcnt fport heap id idx index "
        "linkquality loadavg lqi messageid mqttcount msgid no nr rec recno record recordid recordnumber "
        "requestid row rowid rownumber rssi seq seqno sequence sequencenumber settings sleep snr stateid statuscode "
        "table unnamed:0 update uptime uptimesec version wifi wifisignal");
  });
}

bool IsPlainValue(const std::string& name) {
  return IsOneOf(name,
                 "value values v val state reading result data amount mean avg average wert messwert valeur valor "
                 "valore waarde tagvalue floatvalue doublevalue numericvalue valuenum realvalue measurevalue "
                 "varvalue measuredvalue sensorvalue lastvalue presentvalue");
}

bool SuggestsTime(const std::string& name) {
  return HasWord(LastKey(name), "time ts tst timestamp stamp date datetime epoch unixtime at changed updated seen") ||
         Loosely(LastKey(name)).find("time") != std::string::npos;
}

bool SuggestsMeter(const std::string& name) {
  return HasWord(name,
                 "energy aenergy kwh wh mwh kvarh total totals totalizer totaliser count counter pulses meter odometer "
                 "consumption yield yieldtotal yieldday volume cumulative accumulated imported exported delivered "
                 "returned today");
}

}  // namespace tidemill
