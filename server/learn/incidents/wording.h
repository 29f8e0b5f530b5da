// Numbers and lengths of time as an incident's summary gives them.
#pragma once

#include <string>

namespace tidemill {

// With enough digits to show a tenth of `difference`, and at least three.
std::string Figure(double value, double difference = 0);
// Such as "40 s", "25 min", "3 h" or "4 days".
std::string Lasting(double seconds);
// Such as "85%".
std::string Percentage(double probability);

}  // namespace tidemill
