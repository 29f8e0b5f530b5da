// The API's messages as JSON, as the command line and HTTP give them.
#pragma once

#include <google/protobuf/message.h>

#include <string>

#include "tidemill/v1/incident.pb.h"

namespace tidemill {

// The message as JSON, with the fields' own names. Unlike protobuf's mapping, a count is a number, a zero is written,
// a field that is left out is null, and an enum is in lower case without its prefix.
void AppendJson(const google::protobuf::Message& message, std::string& out);

// With the names of a delivered record, and more.
std::string IncidentJson(const std::string& model, const v1::Incident& in);
std::string SilenceJson(const v1::Silence& in);

}  // namespace tidemill
