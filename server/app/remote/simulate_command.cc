#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "app/remote/remote.h"
#include "base/status.h"
#include "formats/proto/protobuf.h"
#include "formats/text/json_text.h"
#include "simulator/links.h"

namespace tidemill {
namespace {

using simulator::Report;

// Mosquitto by default drops what a subscriber has not taken beyond 1,000 messages.
constexpr int kMqttInFlight = 512;
// Samples times inputs in one batch of sequences.
constexpr int kWindowInputs = 32768;

// Flags come before the configuration, and that before what the service says of itself.
absl::StatusOr<std::unique_ptr<simulator::Link>> OpenMqtt(const SimulateArgs& args, const Remote& remote,
                                                          const v1::GetStatusResponse& service, simulator::Fleet& fleet,
                                                          simulator::Simulation& simulation) {
  const auto choose = [](const std::string& flag, const std::string& configured, const std::string& served) {
    return !flag.empty() ? flag : !configured.empty() ? configured : served;
  };
  const v1::Topics& topics = service.models(0).topics();
  if (topics.only_forecasts()) {
    return absl::InvalidArgumentError(
        R"(the model has publish = "forecasts", so not every sample would be answered over MQTT; use --via grpc)");
  }
  MqttOptions broker = remote.mqtt.value_or(MqttOptions{.url = ""});
  broker.url = choose(args.broker, broker.url, service.broker().url());
  if (broker.url.empty()) return absl::InvalidArgumentError("the service runs without [mqtt]; use --via grpc");
  SourceOptions source = remote.source;
  source.topic = choose(args.topic, source.topic, topics.samples());
  source.qos = args.qos;
  return OpenMqttLink(broker, source, choose(args.result_topic, remote.output.topic, topics.results()), fleet,
                      simulation);
}

double Rate(const Report& report) { return report.answered > 0 ? report.answered / report.seconds : 0; }

std::string SimulationJson(const Report& report) {
  std::string line =
      fmt::format(R"({{"sent":{},"answered":{},"accepted":{})", report.sent, report.answered, report.accepted);
  for (const auto& [key, value] : {std::pair{"seconds", report.seconds},
                                   {"samples_per_second", Rate(report)},
                                   {"latency_p50_ms", report.latency_p50_ms},
                                   {"latency_p99_ms", report.latency_p99_ms},
                                   {"latency_max_ms", report.latency_max_ms}}) {
    AppendJsonKey(key, line);
    AppendJsonNumber(value, line);
  }
  return line + "}\n";
}

std::string Summary(const Report& report) {
  std::string text =
      fmt::format("{} sent, {} answered, {} accepted in {:.1f} s: {} samples/s\n", Grouped(report.sent),
                  Grouped(report.answered), Grouped(report.accepted), report.seconds, Grouped(Rate(report)));
  if (std::isnan(report.latency_p50_ms)) return text;
  return text + fmt::format("latency: median {:.2f} ms, 99th percentile {:.2f} ms, longest {:.2f} ms\n",
                            report.latency_p50_ms, report.latency_p99_ms, report.latency_max_ms);
}

}  // namespace

absl::Status RunSimulate(const SimulateArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::GetStatusResponse service, remote.Describe());
  const bool mqtt = args.via == "mqtt";
  simulator::Load load{
      .seconds = args.seconds, .warm_up = args.warm_up, .rate = args.rate, .batch = mqtt ? 1 : args.batch};
  if (mqtt) load.in_flight = kMqttInFlight;
  Schema schema = FromProto(service.models(0).schema());
  if (schema.kind().standalone) {  // so that wide windows stay within what a service takes at once
    const int fitting = std::max(1, kWindowInputs / std::max(1, static_cast<int>(schema.inputs.size())));
    load.batch = std::min(load.batch, fitting);
    load.in_flight = std::min(load.in_flight, 16 * fitting);
  }
  if (args.in_flight > 0) load.in_flight = args.in_flight;
  simulator::Fleet fleet(std::move(schema), args.devices, args.prefix, args.seed);
  simulator::Simulation simulation(load);
  TIDEMILL_ASSIGN_OR_RETURN(
      const std::unique_ptr<simulator::Link> link,
      mqtt ? OpenMqtt(args, remote, service, fleet, simulation) : OpenGrpcLink(*remote.client, fleet, simulation));

  TIDEMILL_ASSIGN_OR_RETURN(const Report report, simulation.Run(*link));
  TIDEMILL_RETURN_IF_ERROR(Print(args.json ? SimulationJson(report) : Summary(report)));
  if (report.accepted > 0) return absl::OkStatus();
  if (report.answered > 0)
    return absl::FailedPreconditionError("no sample was accepted; the first was " + report.first_refusal);
  return absl::UnavailableError("no sample was answered; check that the service is ready and reads these topics");
}

}  // namespace tidemill
