#include "transport/sinks/http_poster.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <curl/curl.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kKeptReplyBytes = 4096, kShownReplyBytes = 200;

using CurlUrl = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

std::string PartOf(const CurlUrl& url, CURLUPart which) {
  char* part = nullptr;
  curl_url_get(url.get(), which, &part, 0);
  const std::unique_ptr<char, decltype(&curl_free)> owned(part, curl_free);
  return part == nullptr ? "" : part;
}

Receipt::Failure FailureOf(int64_t code) {
  using Failure = Receipt::Failure;
  if (code == 413) return Failure::kRefused;
  if (code == 401 || code == 407 || code == 408 || code == 429 || (code >= 502 && code <= 504)) return Failure::kAway;
  return code >= 500 ? Failure::kErred : Failure::kDenied;
}

class CurlPoster final : public HttpPoster {
 public:
  CurlPoster(SinkOptions options, std::string path, std::vector<std::string> query)
      : options_(std::move(options)), path_(std::move(path)), query_(std::move(query)) {}

  absl::Status Prepare() {
    if (!easy_) return absl::InternalError("libcurl cannot start");
    const TlsFiles& tls = options_.tls;
    TIDEMILL_RETURN_IF_ERROR(tls.Check());
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // or a stop would wait for a name server
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_PROXY, options_.proxy.c_str());
    Set(CURLOPT_NOPROXY, "");
    Set(CURLOPT_USERAGENT, "tidemill");
    Set(CURLOPT_TIMEOUT_MS, options_.timeout / kMillisecond);
    if (!tls.ca.empty()) {
      Set(CURLOPT_CAINFO, tls.ca.c_str());
      Set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    if (!tls.key.empty()) {
      Set(CURLOPT_SSLCERT, tls.certificate.c_str());
      Set(CURLOPT_SSLKEY, tls.key.c_str());
    }
    Set(CURLOPT_WRITEFUNCTION, &CurlPoster::OnReply);
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_XFERINFOFUNCTION, &CurlPoster::OnProgress);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_NOPROGRESS, 0L);
    return Address("");
  }

  Receipt Post(std::string_view content_type, std::string_view body, const std::function<bool()>& cancelled) override {
    answer_ = {};
    if (const absl::Status addressed = Address(content_type); !addressed.ok()) {
      return {.failure = Receipt::Failure::kAway, .why = Message(addressed)};
    }
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    Set(CURLOPT_POSTFIELDS, body.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): its size is above
    cancelled_ = &cancelled;
    const CURLcode done = curl_easy_perform(easy_.get());
    long code = 0;  // as libcurl has it
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
    if (code >= 200 && code < 300) return {.taken = 1};  // whatever became of the reply's body
    if (done != CURLE_OK) return {.failure = Receipt::Failure::kAway, .why = curl_easy_strerror(done)};
    answer_.status = static_cast<int>(code);
    curl_off_t seconds = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &seconds);
    const bool may_echo_secret = options_.secret_url.given() || code == 401 || code == 403;
    return {.failure = FailureOf(code),
            .why = absl::StrCat("it answered with the status ", code),
            .detail = answer_.body.empty() || may_echo_secret
                          ? ""
                          : ", and " + Quoted(answer_.body.substr(0, kShownReplyBytes)),
            .retry_after = std::clamp<curl_off_t>(seconds, 0, 86400) * kSecond};
  }

  const Answer& last_answer() const override { return answer_; }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  static size_t OnReply(char* data, size_t /*one*/, size_t size, void* self) {
    std::string& reply = static_cast<CurlPoster*>(self)->answer_.body;
    reply.append(data, std::min(size, kKeptReplyBytes - reply.size()));
    return size;
  }

  // libcurl calls it at least once a second.
  static int OnProgress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return (*static_cast<CurlPoster*>(self)->cancelled_)() ? 1 : 0;
  }

  absl::StatusOr<std::string> Url() const {
    TIDEMILL_ASSIGN_OR_RETURN(const std::string text,
                              options_.secret_url.given() ? options_.secret_url.Read() : options_.url);
    const CurlUrl url(curl_url(), curl_url_cleanup);
    const bool parsed = curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
    const std::string scheme = PartOf(url, CURLUPART_SCHEME);
    const bool secure = !options_.tls.ca.empty() || !options_.tls.key.empty();
    if (!parsed || (scheme != "https" && (secure || scheme != "http"))) {
      return absl::InvalidArgumentError(secure ? "its URL is not https://HOST[:PORT][/PATH], as `tls` needs"
                                               : "its URL is not http://HOST[:PORT][/PATH], or the same with https");
    }
    if (std::string path = PartOf(url, CURLUPART_PATH); !path.ends_with(path_)) {
      path.erase(path.find_last_not_of('/') + 1);
      curl_url_set(url.get(), CURLUPART_PATH, (path + path_).c_str(), 0);
    }
    for (const std::string& pair : query_) {
      curl_url_set(url.get(), CURLUPART_QUERY, pair.c_str(), CURLU_APPENDQUERY | CURLU_URLENCODE);
    }
    return PartOf(url, CURLUPART_URL);
  }

  // Sets all that comes from secrets.
  absl::Status Address(std::string_view content_type) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::string url, Url());
    Set(CURLOPT_URL, url.c_str());
    if (!options_.username.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(const std::string password,
                                options_.password.given() ? options_.password.Read() : std::string());
      Set(CURLOPT_USERNAME, options_.username.c_str());
      Set(CURLOPT_PASSWORD, password.c_str());
    }
    std::vector<std::string> headers = {"Expect:", absl::StrCat("Content-Type: ", ToAbsl(content_type))};
    if (options_.token.given()) {
      TIDEMILL_ASSIGN_OR_RETURN(const std::string token, options_.token.Read());
      if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
        return absl::InvalidArgumentError("its token must be ASCII characters on one line, with no space");
      }
      const bool influx = options_.type == SinkOptions::Type::kInflux;
      headers.push_back((influx ? "Authorization: Token " : "Authorization: Bearer ") + token);
    }
    headers_.reset();
    for (const std::string& header : headers) headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
    Set(CURLOPT_HTTPHEADER, headers_.get());
    return absl::OkStatus();
  }

  const SinkOptions options_;
  const std::string path_;
  const std::vector<std::string> query_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  // Of the request that is under way.
  Answer answer_;
  const std::function<bool()>* cancelled_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpPoster>> HttpPoster::Create(const SinkOptions& options, std::string path,
                                                               std::vector<std::string> query) {
  [[maybe_unused]] static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  auto poster = std::make_unique<CurlPoster>(options, std::move(path), std::move(query));
  if (const absl::Status prepared = poster->Prepare(); !prepared.ok()) {
    return absl::Status(prepared.code(), absl::StrCat("the sink ", Quoted(options.name), ": ", prepared.message()));
  }
  return poster;
}

}  // namespace tidemill
