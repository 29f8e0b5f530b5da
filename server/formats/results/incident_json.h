#pragma once

#include <string>
#include <string_view>

#include "base/incident.h"

namespace tidemill {

// Appends one JSON object, with no line end.
void AppendJson(std::string_view model, const Incident& incident, std::string& out);

}  // namespace tidemill
