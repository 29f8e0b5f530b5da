#include "transport/http/http_listener.h"

#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "tests/transport/raw_socket.h"

namespace tidemill {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

auto Status(int code) { return StartsWith("HTTP/1.1 " + std::to_string(code)); }

std::string Head(const std::string& start, const std::string& headers = "") {
  return start + " HTTP/1.1\r\nConnection: close\r\n" + headers + "\r\n";
}

std::string Length(size_t bytes) { return "Content-Length: " + std::to_string(bytes) + "\r\n"; }

class Http : public testing::Test {
 protected:
  // Unless a test says otherwise, no deadline passes.
  static constexpr HttpLimits kPatient{.head_time = kDay, .body_time = kDay, .answer_time = kDay};

  void Start() {
    HttpRouter router([](const HttpRequest& request) -> std::optional<HttpResponse> {
      if (request.Header("x-stranger").empty()) return std::nullopt;
      return HttpResponse::Text(403, "keep out");
    });
    router.Add({.path = "/ok", .at_once = true, .handler = [](const HttpRequest&, const HttpReply& reply) {
                  reply({.body = "fine"});
                }});
    router.Add({.path = "/later",
                .handler = [this](const HttpRequest&, HttpReply reply) { later_.set_value(std::move(reply)); }});
    router.Add({.method = "POST",
                .path = "/echo/{name}",
                .max_body = 100,
                .handler = [](const HttpRequest& request, const HttpReply& reply) {
                  reply({.body = request.Level("name") + "|" + request.Query("q") + "|" + request.body});
                }});
    const auto count = [this](const absl::Status&) { ++refusals_; };
    listener_ = HttpListener::Start({.address = "127.0.0.1:0", .limits = limits_, .on_refusal = count}, router).value();
    port_ = listener_->port();
  }

  std::string Ask(const std::string& request) const { return RawSocket(port_, request).Read(); }

  HttpLimits limits_ = kPatient;
  std::promise<HttpReply> later_;
  std::atomic<int> refusals_ = 0;
  int port_ = 0;
  std::unique_ptr<HttpListener> listener_;
};

TEST_F(Http, RoutesByMethodAndPathAndDecodesEachLevelOnce) {
  Start();
  EXPECT_THAT(Ask(Head("POST /echo/a%2Fb%2541+?q=1+%262&q=3", Length(4)) + "body"), EndsWith("a/b%41+|1 &2|body"));
  EXPECT_THAT(Ask(Head("HEAD /ok")), AllOf(Status(200), HasSubstr(Length(4)), EndsWith("\r\n\r\n")));
  EXPECT_THAT(Ask(Head("GET /echo/a")), AllOf(Status(405), HasSubstr("Allow: POST\r\n")));
  for (const std::string path : {"/echo", "/echo/", "/echo/a/b", "/ok%00", "ok"}) {
    EXPECT_THAT(Ask(Head("POST " + path)), Status(404)) << path;
  }
}

TEST_F(Http, AGuardAndTheLimitAnswerBeforeTheBodyIsSent) {
  Start();
  EXPECT_THAT(Ask(Head("POST /echo/a", Length(50) + "X-Stranger: yes\r\n")), Status(403));
  EXPECT_THAT(Ask(Head("POST /echo/a", Length(101))), AllOf(Status(413), HasSubstr("100 bytes")));
  EXPECT_EQ(refusals_, 1);
}

TEST_F(Http, AChunkedBodyIsBoundedToo) {
  Start();
  const std::string head = Head("POST /echo/a", "Transfer-Encoding: chunked\r\n");
  const std::string chunk = "32\r\n" + std::string(50, 'x') + "\r\n", end = "0\r\n\r\n";
  EXPECT_THAT(Ask(head + chunk + chunk + end), EndsWith("||" + std::string(100, 'x')));
  EXPECT_THAT(Ask(head + chunk + chunk + chunk + end), Status(413));
}

TEST_F(Http, BodiesShareOneBudgetWhichComesBack) {
  limits_.held_bytes = 100;
  Start();
  const std::string request = Head("POST /echo/a", Length(60)) + std::string(60, 'x');
  {
    // The interim answer shows that its head has been read, so its body is read before the next connection's.
    const RawSocket hoarder(port_, Head("POST /echo/a", Length(100) + "Expect: 100-continue\r\n"));
    hoarder.Read("\r\n\r\n");
    hoarder.Send(std::string(99, 'x'));
    EXPECT_THAT(Ask(request), Status(503));
    EXPECT_THAT(Ask(Head("GET /ok")), Status(200));
  }
  while (!Ask(request).starts_with("HTTP/1.1 200")) std::this_thread::yield();
}

TEST_F(Http, AnAnswerMayComeLaterFromAnotherThreadAndHoldsNobodyUp) {
  Start();
  const RawSocket client(port_, "GET /later HTTP/1.1\r\n\r\n");
  const HttpReply reply = later_.get_future().get();
  EXPECT_THAT(Ask(Head("GET /ok")), EndsWith("fine"));
  reply({.status = 201, .body = "first"});
  EXPECT_THAT(client.Read("first"), Status(201));

  later_ = {};
  client.Send(Head("GET /later"));
  const HttpReply next = later_.get_future().get();
  reply({.body = "stale"});
  next({.body = "second"});
  EXPECT_THAT(client.Read(), EndsWith("second"));
}

TEST_F(Http, ARouteThatNeverAnswersTimesOut) {
  limits_.answer_time = 100 * kMillisecond;
  Start();
  EXPECT_THAT(Ask(Head("GET /later")), AllOf(Status(503), HasSubstr("in time")));
}

TEST_F(Http, ItStopsWithAnAnswerOutstandingWhichMayStillBeGiven) {
  Start();
  const RawSocket client(port_, Head("GET /later")), idle(port_, "GET /");
  const HttpReply reply = later_.get_future().get();
  listener_.reset();
  reply({.body = "too late"});
  EXPECT_THAT(client.Read(), testing::AnyOf("", Status(503)));
}

TEST_F(Http, AClientThatKeepsTricklingIsClosedAtItsDeadline) {
  for (Nanos HttpLimits::* const time : {&HttpLimits::head_time, &HttpLimits::body_time}) {
    limits_ = kPatient;
    limits_.*time = 200 * kMillisecond;
    Start();
    const RawSocket client(port_, time == &HttpLimits::head_time ? "GET /" : Head("GET /ok", Length(4000)));
    for (int sent = 0; !client.Readable(20); ++sent) {
      ASSERT_LT(sent, 3000);
      client.Send("x");
    }
    EXPECT_EQ(client.Read(), "");
  }
}

TEST_F(Http, OneConnectionTooManyClosesTheSlowestAndNoneThatAwaitsItsAnswer) {
  limits_.connections = 4;
  Start();
  const RawSocket served(port_, Head("GET /later"));
  const HttpReply reply = later_.get_future().get();
  std::deque<RawSocket> slow;
  for (int i = 0; i < 3; ++i) slow.emplace_back(port_, "GET /ok");
  EXPECT_THAT(Ask(Head("GET /ok")), Status(200));
  EXPECT_EQ(slow[0].Read(), "");
  EXPECT_EQ(refusals_, 1);
  slow[1].Send(Head(""));
  EXPECT_THAT(slow[1].Read(), Status(200));
  reply({});
  EXPECT_THAT(served.Read(), Status(200));
}

}  // namespace
}  // namespace tidemill
