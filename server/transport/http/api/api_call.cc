#include "transport/http/api/api_call.h"

#include "base/status.h"
#include "formats/proto/protobuf.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

// An answer up to this size takes no room, so that a status can still be had while senders fill all there is.
constexpr size_t kFreeAnswerBytes = size_t{64} << 10;

int HttpStatusOf(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
    case kOutOfRange:
      return 400;
    case kUnauthenticated:
      return 401;
    case kPermissionDenied:
      return 403;
    case kNotFound:
      return 404;
    case kFailedPrecondition:
    case kAlreadyExists:
      return 409;
    case kResourceExhausted:
      return 429;
    case kUnavailable:
    case kAborted:
    case kDeadlineExceeded:
      return 503;
    default:
      return 500;
  }
}

}  // namespace

HttpResponse ApiFailure(int status, const std::string& cause) {
  HttpResponse response{.status = status, .type = kJsonType, .body = R"({"error":)"};
  AppendJsonString(WireText(cause), response.body);
  response.body += "}\n";
  if (status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (status == 429 || status == 503) response.headers = {{"Retry-After", "1"}};
  return response;
}

HttpResponse ApiError(const absl::Status& why) { return ApiFailure(HttpStatusOf(why.code()), Message(why)); }

void ApiCall::Answer(std::string json, int status) const {
  RequestRoom::Lease room = lease;
  if (room != nullptr || json.size() > kFreeAnswerBytes) {
    // What has been done must be answered, and the room that it has was meant for that.
    const absl::Status taken = state->room().Resize(room, json.size());
    if (!taken.ok() && !writes) return Fail(taken);
  }
  json += '\n';
  reply({.status = status, .type = kJsonType, .body = std::move(json), .room = std::move(room)});
}

void ApiCall::Fail(const absl::Status& why) const { reply(ApiError(state->Refuse(why))); }

}  // namespace tidemill
