#include "app/cluster/commands.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <iostream>

#include "app/config/config.h"
#include "cluster/membership/roster.h"
#include "cluster/messages.h"
#include "cluster/partitions/relay.h"

namespace tidemill {
namespace {

using cluster::Checked;
using cluster::Names;
using cluster::Nats;

constexpr int kClientPort = 4222, kRoutePort = 6222, kMqttPort = 1883;

absl::StatusOr<std::vector<cluster::SubjectMapping>> MappingsOf(const Config& config) {
  if (!config.cluster) return absl::InvalidArgumentError("the configuration has no table [cluster]");
  std::vector<cluster::ModelTopics> topics;
  topics.reserve(config.models.size());
  for (const ModelConfig& model : config.models)
    topics.push_back({model.learner.schema.model, model.source, model.output});
  return cluster::MappingsFor(config.cluster->name, config.cluster->partitions, topics);
}

// The address of a server's listener, whose port is as far from its usual one as that of `url` is.
std::string AddressAt(const std::string& url, int usual_port) {
  const size_t host = url.find("//") + 2, colon = url.rfind(':');
  return absl::StrCat(url.substr(host, colon + 1 - host), std::stoi(url.substr(colon + 1)) - kClientPort + usual_port);
}

absl::StatusOr<std::string> NodeSettings(const ClusterOptions& options, int node) {
  if (node >= std::ssize(options.urls)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--node must be below ", options.urls.size(), ", the number of `urls`"));
  }
  const std::string& url = options.urls[node];
  const std::string name = absl::StrCat(options.name, "-", node);
  std::string text =
      absl::StrCat("# This asks nobody for credentials and has no TLS. Add both before others can reach it.\n",
                   "server_name: \"", name, "\"\nlisten: \"", AddressAt(url, kClientPort), "\"\n");
  absl::StrAppend(&text, "jetstream { store_dir: \"nats-", name, "\" }\nmqtt { listen: \"", AddressAt(url, kMqttPort),
                  "\" }\n");
  if (options.urls.size() == 1) return text;
  absl::StrAppend(&text, "cluster {\n  name: \"", options.name, "\"\n  listen: \"", AddressAt(url, kRoutePort),
                  "\"\n  routes: [\n");
  for (const std::string& each : options.urls)
    absl::StrAppend(&text, "    \"nats://", AddressAt(each, kRoutePort), "\"\n");
  return text + "  ]\n}\n";
}

struct WantedStream {
  std::string name, subject;
  jsStreamConfig config{};  // but for those two, and the replicas
  bool shared = false;      // it is NATS's own, and is left alone if it exists
};

// Side by side, since each stream and consumer waits for an election of its own. A job gives what it has to report.
absl::Status RunAll(size_t count, const std::function<absl::StatusOr<std::string>(size_t)>& job) {
  constexpr size_t kAtOnce = 16;
  absl::Status all;
  for (size_t first = 0; first < count && all.ok(); first += kAtOnce) {
    std::vector<std::future<absl::StatusOr<std::string>>> jobs;
    for (size_t i = first; i < std::min(count, first + kAtOnce); ++i)
      jobs.push_back(std::async(std::launch::async, job, i));
    for (auto& each : jobs) {
      const absl::StatusOr<std::string> done = each.get();
      std::cout << done.value_or("");
      all.Update(done.status());
    }
  }
  return all;
}

absl::StatusOr<std::string> SetUp(const Nats& nats, WantedStream wanted, int replicas) {
  jsStreamConfig& config = wanted.config;
  const char* subject = wanted.subject.c_str();
  config.Name = wanted.name.c_str();
  config.Subjects = &subject;
  config.SubjectsLen = 1;
  config.Replicas = replicas;
  jsStreamInfo* info = nullptr;
  jsErrCode code{};
  natsStatus status = js_GetStreamInfo(&info, nats.jetstream(), config.Name, nullptr, &code);
  const cluster::Owned<jsStreamInfo, jsStreamInfo_Destroy> owned(info);
  std::string done = "made the stream " + wanted.name;
  jsOptions slowly{.Wait = 10'000};
  if (status == NATS_NOT_FOUND) {
    status = js_AddStream(nullptr, nats.jetstream(), &config, &slowly, &code);
  } else if (status == NATS_OK) {
    const jsStreamConfig& found = *info->Config;
    if (wanted.shared) return "";
    if (found.SubjectsLen != 1 || wanted.subject != found.Subjects[0] || found.Retention != config.Retention) {
      return absl::InvalidArgumentError("the stream " + wanted.name +
                                        " exists and is not Tidemill's; choose another `name`");
    }
    if (found.Replicas == replicas && found.MaxAge == config.MaxAge &&
        (config.Duplicates == 0 || found.Duplicates == config.Duplicates)) {
      return "";
    }
    done = absl::StrCat("changed the stream ", wanted.name, ", which had ", found.Replicas,
                        " replicas and a retention of ", ToSeconds(found.MaxAge), " s");
    jsStreamConfig changed = found;
    changed.Replicas = replicas;
    changed.MaxAge = config.MaxAge;
    changed.Duplicates = config.Duplicates;
    status = js_UpdateStream(nullptr, nats.jetstream(), &changed, &slowly, &code);
  }
  const absl::Status outcome = Checked(status, "set up the stream " + wanted.name);
  if (code == JSStreamReplicasNotSupportedErr) {
    return absl::InvalidArgumentError(Message(outcome) + "; for a single server set replicas = 1 under [cluster]");
  }
  TIDEMILL_RETURN_IF_ERROR(outcome);
  return done + "\n";
}

absl::Status SetUp(const Nats& nats, const ClusterOptions& options, const ModelConfig& model) {
  if (!nats.connected()) return absl::UnavailableError("cannot connect to NATS; check `urls` under [cluster]");
  const Names names(options.name, model.learner.schema.model, options.partitions);
  // First, so that nothing is made for a number of partitions that the cluster does not have.
  const absl::Status roster = cluster::ReadRoster(nats, names, options.partitions, model.source.qos).status();
  if (!absl::IsNotFound(roster)) TIDEMILL_RETURN_IF_ERROR(roster);

  std::vector<WantedStream> streams = {
      {names.Stream("roster"), names.Subject("roster"), {.MaxMsgsPerSubject = 1}},
      {names.Stream("copies"), names.Subject("copy.>"), {.MaxMsgsPerSubject = 1, .AllowDirect = true}},
      {names.Stream("incidents"), names.Subject("incidents")},
      {names.Stream("weights"), names.Subject("weights.*"), {.MaxMsgsPerSubject = 1}}};
  const Nanos retries = std::min(2 * options.answer_timeout, options.retention);
  const int fleet_streams = model.learner.schema.known_ahead.empty() ? 0 : 1;
  for (int partition = 0; partition < options.partitions + fleet_streams; ++partition) {
    streams.push_back(
        {names.Stream(partition), names.In(partition, ">"), {.MaxAge = options.retention, .Duplicates = retries}});
  }
  // NATS would make this at its first MQTT client, whose messages no consumer would then keep.
  if (cluster::Relays(model.source) || model.output.qos > 0 || !model.output.incident_topic.empty()) {
    streams.push_back(
        {cluster::kMqttStream, absl::StrCat(cluster::kMqttPrefix, ">"), {.Retention = js_InterestPolicy}, true});
  }
  TIDEMILL_RETURN_IF_ERROR(RunAll(streams.size(), [&](size_t i) { return SetUp(nats, streams[i], options.replicas); }));
  const auto add_consumer = [&](size_t partition) -> absl::StatusOr<std::string> {
    TIDEMILL_RETURN_IF_ERROR(cluster::AddRelayConsumer(nats, names, static_cast<int>(partition)).status());
    return "";
  };
  if (cluster::Relays(model.source)) TIDEMILL_RETURN_IF_ERROR(RunAll(options.partitions, add_consumer));
  if (roster.ok()) return absl::OkStatus();
  // Last, since workers wait for it.
  const absl::Status stored =
      nats.Replace(names.Subject("roster"), cluster::Encode(cluster::Roster::New(options.partitions, model.source.qos)),
                   0)
          .status();
  return absl::IsAborted(stored) ? absl::UnavailableError("another setup is running") : stored;
}

absl::StatusOr<int> NumberOfThisHost() {
  std::array<char, 256> buffer{};
  gethostname(buffer.data(), buffer.size() - 1);
  std::string host = buffer.data();
  host = host.substr(0, host.find('.'));
  int number = 0;
  if (absl::SimpleAtoi(host.substr(host.find_last_not_of("0123456789") + 1), &number)) return number;
  return absl::InvalidArgumentError("the host's name " + Quoted(host) +
                                    " does not end in a number: give --worker, or `worker` under [cluster]");
}

}  // namespace

absl::Status RunNatsConfig(const NatsConfigArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(const auto mappings, MappingsOf(config));
  std::string text = "# Every server needs this, beside JetStream and an MQTT listener.\n";
  if (args.node) {
    TIDEMILL_ASSIGN_OR_RETURN(text, NodeSettings(config.cluster.value(), *args.node));
  }
  text += "max_payload: 8MB\nmappings {\n";
  for (const auto& [from, to] : mappings) absl::StrAppend(&text, "  \"", from, "\": \"", to, "\"\n");
  std::cout << text << "}\n" << std::flush;
  return std::cout ? absl::OkStatus() : absl::UnavailableError("cannot write to standard output");
}

absl::Status RunNatsSetup(const NatsSetupArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_RETURN_IF_ERROR(MappingsOf(config).status());
  const ClusterOptions& options = config.cluster.value();
  std::signal(SIGPIPE, SIG_IGN);
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<Nats> nats, Nats::Connect(options, options.name + "-setup"));
  const Nanos deadline = SteadyTime() + static_cast<Nanos>(args.wait * kSecond);
  for (const ModelConfig& model : config.models) {
    absl::Status status;
    while (absl::IsUnavailable(status = SetUp(*nats, options, model)) && SteadyTime() < deadline) {
      TIDEMILL_RETURN_IF_ERROR(nats->failure());
      cluster::Rest(250 * kMillisecond);
    }
    TIDEMILL_RETURN_IF_ERROR(status);
    std::cout << "model " << model.learner.schema.model << " is set up, with " << options.partitions << " partitions\n";
  }
  return absl::OkStatus();
}

absl::StatusOr<ClusterOptions> WorkerOptions(const Config& config, std::optional<int> worker,
                                             std::optional<int> workers) {
  TIDEMILL_RETURN_IF_ERROR(MappingsOf(config).status());
  ClusterOptions options = config.cluster.value();
  options.worker = worker.value_or(options.worker);
  options.workers = workers.value_or(options.workers);
  if (options.worker < 0) {
    TIDEMILL_ASSIGN_OR_RETURN(options.worker, NumberOfThisHost());
  }
  if (options.workers > options.partitions) {
    return absl::InvalidArgumentError(
        absl::StrCat("there cannot be more workers than the ", options.partitions, " partitions"));
  }
  if (options.worker < options.workers) return options;
  return absl::InvalidArgumentError(
      absl::StrCat("this is worker ", options.worker, ", and `workers` is ", options.workers,
                   ": workers are numbered from 0, and each must be told how many there are"));
}

}  // namespace tidemill
