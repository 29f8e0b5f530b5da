// Reads the JSON replies of JetStream to the requests that do not go through libnats's own calls.
#pragma once

#include <cstdint>
#include <string_view>

namespace tidemill::cluster {

// Whether the reply to a publication says that the stream has the message, now or from an earlier try.
bool ConfirmsStored(std::string_view reply);

// The stream's number for the message in a reply to $JS.API.STREAM.MSG.GET, or 0 if the reply has no message.
uint64_t SequenceOfMessage(std::string_view reply);

}  // namespace tidemill::cluster
