// How many messages of 8 values one core decodes in a second, and how many results it writes.

#include <absl/strings/str_cat.h>
#include <benchmark/benchmark.h>

#include "base/random.h"
#include "formats/messages/message_decoder.h"
#include "formats/results/result_json.h"

namespace tidemill {
namespace {

const std::vector<std::string> kNames = {"temperature", "humidity", "pressure", "flow",
                                         "voltage",     "current",  "power",    "vibration"};
const Schema kSchema{.model = "m", .inputs = kNames, .targets = kNames};

// A source, and the text of its messages around the names and the values.
struct Shape {
  SourceOptions source;
  const char *start, *before_name, *after_name, *after_value, *end;
};

void Decode(benchmark::State& state, const Shape& shape) {
  Random random(1);
  std::vector<std::string> payloads(1024, shape.start);
  for (std::string& payload : payloads) {
    for (const std::string& name : kNames) {
      absl::StrAppend(&payload, shape.before_name, name, shape.after_name, 100 * random.Normal(), shape.after_value,
                      ",");
    }
    payload.pop_back();
    payload += shape.end;
  }
  const auto decoder = MakeDecoder(kSchema, shape.source);
  Reusable<Sample> samples;
  size_t next = 0;
  while (state.KeepRunning()) {
    samples.Clear();
    decoder->Decode({.device = "pump-17"}, payloads[next++ % payloads.size()], samples);
    if (!samples[0].problem.empty()) state.SkipWithError(samples[0].problem.c_str());
  }
  state.SetItemsProcessed(state.iterations());
}

SourceOptions Nested() {
  SourceOptions source{.time = {"time"}, .time_zone = "Europe/Rome"};
  for (const std::string& name : kNames) source.fields.emplace_back(name, "/up/values/" + name);
  return source;
}

BENCHMARK_CAPTURE(Decode, json,
                  Shape{{.time = {"time"}}, R"({"time":"2025-02-11T06:40:12.125Z",)", "\"", "\":", "", "}"});
BENCHMARK_CAPTURE(Decode, nested_json,
                  Shape{Nested(), R"({"time":"2025-02-11T06:40:12.125","up":{"values":{)", "\"", "\":", "", "}}}"});
BENCHMARK_CAPTURE(Decode, senml,
                  Shape{{.format = &kSenmlFormat}, R"([{"bt":1739256012.125},)", R"({"n":")", R"(","v":)", "}", "]"});
BENCHMARK_CAPTURE(Decode, influx,
                  Shape{{.format = &kInfluxFormat}, "pump,site=a ", "", "=", "", " 1739256012125000000"});

void WriteResult(benchmark::State& state) {
  Random random(1);
  std::vector<Result> results(1024, {.device = "pump-17", .id = "#1", .time = kDay, .forecast_times = {2 * kDay}});
  for (Result& result : results) {
    for (std::vector<double>* list : {&result.inputs, &result.values, &result.lower, &result.upper}) {
      while (list->size() < kNames.size()) list->push_back(100 * random.Normal());
    }
  }
  std::string text;
  size_t next = 0;
  while (state.KeepRunning()) {
    text.clear();
    AppendJson(kSchema, results[next++ % results.size()], text);
    benchmark::DoNotOptimize(text);
  }
  state.SetItemsProcessed(state.iterations());
}
BENCHMARK(WriteResult);

}  // namespace
}  // namespace tidemill
