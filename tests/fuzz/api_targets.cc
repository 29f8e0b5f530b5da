#include <algorithm>
#include <cmath>
#include <string>

#include "base/status.h"
#include "base/utf8.h"
#include "tests/fuzz/targets.h"
#include "transport/http/api/arguments.h"
#include "transport/http/api/body_rows.h"
#include "transport/http/api/origin.h"

namespace tidemill::fuzz {
namespace {

void ReadApiRows(std::string_view input) {
  const Schema labelled{.task = TaskKind::kRegress, .inputs = {"a", "b"}, .labels = {"y"}};
  const Schema knowing{.known_ahead = {"a", "b"}};
  for (const SourceOptions& source : {SourceOptions{}, {.device = {"/who/0"}, .id = "id", .readings = "rows"}}) {
    for (const bool ignore_unknown : {false, true}) {
      size_t most = 0;
      const BodyRows in{.body = input, .ignore_unknown = ignore_unknown, .make_room = [&most](size_t rows) {
                          most = rows;
                          return absl::OkStatus();
                        }};
      if (Reusable<Sample> samples; ReadBodySamples(in, labelled, source, samples).ok()) {
        Expect(samples.size() <= most);
        for (const Sample& sample : samples) Expect(IsUtf8(sample.device) && IsUtf8(sample.problem));
      }
      if (Reusable<Label> labels; ReadBodyLabels(in, labelled, source, labels).ok()) Expect(labels.size() == most);
      Reusable<KnownValues> known;
      if (const auto places = ReadBodyKnown(in, knowing, source, known); places.ok())
        Expect(places->size() == most && known.size() == most);
    }
  }
}

void ReadEveryWay(absl::StatusOr<ApiArguments> arguments) {
  if (!arguments.ok()) return Expect(IsUtf8(Message(arguments.status())));
  Expect(IsUtf8(arguments->Text("x")) && arguments->Duration("x") >= 0);
  arguments->Flag("x");
  arguments->Count("x");
  arguments->Time("x");
  Expect(std::isfinite(arguments->Number("x")) || !arguments->status().ok());
}

// As a parameter, as a small body, and as the lines Origin, X-Forwarded-Host and Content-Type.
void ReadApiHead(std::string_view input) {
  ReadEveryWay(ApiArguments::OfQuery({{"x", std::string(input)}}, {"x"}));
  ReadEveryWay(ApiArguments::OfBody(input, {"x", "y"}));
  HttpRequest request;
  for (const char* header : {"origin", "x-forwarded-host", "content-type"}) {
    const std::string_view line = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(input.size(), line.size() + 1));
    request.headers[header] = line;
  }
  Expect(!CheckSameOrigin(request).ok() || request.Header("origin").find("://") != std::string::npos);
  Expect(!CheckSentAsJson(request).ok() || !request.Header("content-type").starts_with("text"));
}

}  // namespace

std::vector<Target> ApiTargets() {
  return {{"api-rows",
           ReadApiRows,
           {R"([{"device": "d", "time": 1700000000, "a": 1, "b": NaN}, {"a": "2", "issued": "2026-01-02"}])",
            R"({"who": ["d"], "rows": [{"id": 1, "a": 1, "y": 2}]})"}},
          {"api-head",
           ReadApiHead,
           {R"({"x": 1.5, "y": null})", "1h30m", "https://[::1]:8\n[::1], b\napplication/json; charset=utf-8"}}};
}

}  // namespace tidemill::fuzz
