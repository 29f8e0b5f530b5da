#include "transport/http/api/origin.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/log.h"

namespace tidemill {
namespace {

// A header's value up to the first `end`, trimmed and in lower case.
std::string FirstPart(const std::string& value, char end) {
  const std::string part = value.substr(0, value.find(end));
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(part));
}

// Of HOST or HOST:PORT, where an IPv6 address is in brackets.
std::string WithoutPort(const std::string& address) {
  return address.ends_with(']') ? address : address.substr(0, address.rfind(':'));
}

// A proxy may have ended TLS, so the scheme is not compared.
bool IsOwnOrigin(const std::string& origin, const HttpRequest& request) {
  const size_t scheme_end = origin.find("://");
  if (scheme_end == std::string::npos) return false;  // such as "null"
  const std::string address = absl::AsciiStrToLower(origin.substr(scheme_end + 3));
  const std::string usual_port = origin.starts_with("https:") ? ":443" : ":80";
  return std::ranges::any_of(std::array{"host", "x-forwarded-host"}, [&](const char* header) {
    const std::string host = FirstPart(request.Header(header), ',');
    // nginx's $host leaves the port out.
    return !host.empty() &&
           (host == address || host == address + usual_port || (IsForwarded(request) && host == WithoutPort(address)));
  });
}

}  // namespace

bool IsForwarded(const HttpRequest& request) {
  return std::ranges::any_of(request.headers, [](const auto& header) {
    const std::string& name = header.first;
    return name == "forwarded" || name == "via" || name == "x-real-ip" || name.starts_with("x-forwarded-");
  });
}

absl::Status CheckSameOrigin(const HttpRequest& request) {
  // No page can set it, and it is right whatever a proxy does to Host. Browsers send it only to HTTPS and loopback.
  if (const std::string site = request.Header("sec-fetch-site"); !site.empty()) {
    if (site == "same-origin" || site == "none") return absl::OkStatus();
    return absl::PermissionDeniedError("a web page of another origin may change nothing");
  }
  if (!request.headers.contains("origin") || IsOwnOrigin(request.Header("origin"), request)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("a web page of the origin ", Quoted(request.Header("origin")),
                   " may change nothing; a proxy must pass the browser's Host on, or set X-Forwarded-Host"));
}

absl::Status CheckSentAsJson(const HttpRequest& request) {
  if (FirstPart(request.Header("content-type"), ';') != "application/json")
    return absl::InvalidArgumentError("a POST needs the header `Content-Type: application/json`");
  const std::string encoding = absl::AsciiStrToLower(request.Header("content-encoding"));
  if (encoding.empty() || encoding == "identity") return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the body has the encoding ", Quoted(encoding), "; send it plain"));
}

}  // namespace tidemill
