#include "app/serve/serve_command.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "app/cluster/commands.h"
#include "app/config/config.h"
#include "app/serve/incident_desks.h"
#include "app/serve/memory_plan.h"
#include "app/tensorboard.h"
#include "base/log.h"
#include "base/status.h"
#include "cluster/averaging/averager.h"
#include "cluster/cluster_model.h"
#include "cluster/nats/layout.h"
#include "cluster/nats/nats.h"
#include "cluster/nats_sink.h"
#include "store/data_dir.h"
#include "transport/grpc/grpc_server.h"
#include "transport/http/http_server.h"
#include "transport/http/live_feed.h"
#include "transport/library_logs.h"
#include "transport/mqtt/broker_connection.h"
#include "transport/mqtt/mqtt_transport.h"
#include "transport/sinks/outbox.h"

namespace tidemill {
namespace {

// `address` with the port that was bound, which differs if it asked for any (0).
std::string Bound(const std::string& address, int port) {
  return address.ends_with(":0") ? absl::StrCat(address.substr(0, address.size() - 1), port) : address;
}

void WarnIfOverfull(const LearnerOptions& options, const Model& model) {
  const uint64_t devices = model.status().learner.devices;
  if (devices <= options.memory.devices) return;
  Log(Severity::kWarning,
      absl::StrCat("model ", options.schema.model, " keeps its ", devices, " devices, though max_memory has room for ",
                   options.memory.devices, "; the service may grow beyond it"));
}

// The places that results go to, apart from an MQTT broker, whose transport owns its connection and so its sink.
std::vector<std::unique_ptr<ResultSink>> MakeSinks(const cluster::Nats* nats) {
  std::vector<std::unique_ptr<ResultSink>> sinks;
  if (nats != nullptr) sinks.push_back(std::make_unique<cluster::NatsSink>(*nats));
  return sinks;
}

}  // namespace

absl::Status RunServe(const ServeArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(Config config, LoadConfig(args.config));
  ClusterOptions worker;
  if (config.cluster || args.worker || args.workers) {
    TIDEMILL_ASSIGN_OR_RETURN(worker, WorkerOptions(config, args.worker, args.workers));
    for (ModelConfig& model : config.models) {
      model.learner.memory = {.partitions = worker.partitions,
                              .own_partitions = (worker.partitions + worker.workers - 1) / worker.workers,
                              .partition_of = cluster::JoinsLevels(model.source) ? cluster::PartitionOf<true>
                                                                                 : cluster::PartitionOf<false>};
    }
  }
  TIDEMILL_ASSIGN_OR_RETURN(const MemoryPlan memory, MemoryPlan::Make(config, ReadMemoryLimits()));
  memory.Adopt();

  // Blocked before any thread starts, so that all inherit the mask and only sigwait sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, kListenerFailed);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  RouteLibraryLogs();
  IgnoreWebProxy();
  if (rlimit descriptors{};
      getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {  // the usual 1,024 are fewer than max_streams
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }

  std::signal(SIGXFSZ, SIG_IGN);  // a limit on files' size is then a failed write like any other
  TIDEMILL_ASSIGN_OR_RETURN(Access access, Access::Create(config.server));
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<DataDir> data_dir, DataDir::Open(config.store));
  std::unique_ptr<cluster::Nats> nats;
  if (config.cluster) {
    TIDEMILL_ASSIGN_OR_RETURN(nats, cluster::Nats::Connect(worker, absl::StrCat(worker.name, "-", worker.worker)));
  }
  const auto open = [&](const ModelConfig& model) {
    if (!nats) return Model::Open(model.learner, model.batch, *data_dir);
    return cluster::OpenModel(*nats, worker, cluster::ShareOf(model.learner, worker), model.batch, model.source,
                              *data_dir, [] { kill(getpid(), SIGTERM); });
  };
  std::list<LiveFeed> feeds;  // which outlast the models that tell them
  std::vector<std::unique_ptr<Model>> models;
  std::vector<ServedModel> served;
  for (const ModelConfig& model : config.models) {
    TIDEMILL_ASSIGN_OR_RETURN(models.emplace_back(), open(model));
    TIDEMILL_ASSIGN_OR_RETURN(const Path folder, data_dir->FolderOf(model.learner.schema.model));
    served.push_back({models.back().get(), model.source, model.output, model.learner.resample > 0, folder.string()});
    served.back().traffic = memory.of_each_model;
    served.back().feed =
        &feeds.emplace_back(models.back()->schema(), served.back().resampled, model.output.metric_devices);
    models.back()->WatchOwn(feeds.back());
    WarnIfOverfull(model.learner, *models.back());
  }

  IncidentDesks desks(config, nats.get(), worker.worker);
  TIDEMILL_RETURN_IF_ERROR(desks.Open(served));

  std::list<Outbox> outboxes;
  for (std::unique_ptr<ResultSink>& sink : MakeSinks(nats.get())) {
    TIDEMILL_RETURN_IF_ERROR(outboxes.emplace_back(std::move(sink)).Follow(served));
  }

  std::unique_ptr<TensorBoardWriter> board;
  if (!args.tensorboard.empty()) {
    std::vector<const Model*> followed;
    std::ranges::transform(served, std::back_inserter(followed), &ServedModel::model);
    TIDEMILL_ASSIGN_OR_RETURN(board, TensorBoardWriter::Start(args.tensorboard, followed));
  }

  ServiceState state(served, std::move(access), memory.traffic);
  std::unique_ptr<MqttTransport> mqtt;
  if (config.mqtt) {
    TIDEMILL_ASSIGN_OR_RETURN(mqtt, MqttTransport::Create(served, config.store.journal || nats != nullptr));
    state.SetBroker([&mqtt] { return mqtt->status(); });
  }
  std::unique_ptr<HttpServer> http;
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<GrpcServer> grpc, GrpcServer::Start(config.server, state));

  // Intake stops first, then the models answer what they have taken; the transports flush as they are destroyed.
  absl::Status stored;
  absl::Cleanup drain = [&] {
    state.SetStopping();
    grpc->StopIntake();
    if (mqtt) mqtt->StopIntake();
    for (const auto& model : models) stored.Update(model->Stop());
    desks.Stop();
  };

  TIDEMILL_ASSIGN_OR_RETURN(http, HttpServer::Start(config.server, state));
  const std::string grpc_address = Bound(config.server.grpc, grpc->port());
  TIDEMILL_RETURN_IF_ERROR(desks.Start(served, mqtt.get()));
  // Last, so that a second service with the same configuration fails on its ports before it takes the first one's id.
  if (mqtt) {
    MqttOptions options = *config.mqtt;
    // A broker keeps a session under this id. With its "-out" it fits the 23 characters that every broker accepts.
    if (options.client_id.empty()) options.client_id = "tidemill-" + data_dir->id();
    options.session_file = (Path(config.store.data_dir) / "mqtt-session").string();
    TIDEMILL_RETURN_IF_ERROR(mqtt->Connect(options));
  }
  for (const auto& model : models) model->Recover();
  Log(Severity::kInfo,
      absl::StrCat("serving gRPC on ", grpc_address, " and HTTP on ", Bound(config.server.http, http->port())));

  int signal = 0;
  sigwait(&stop_signals, &signal);
  Log(Severity::kInfo, "stopping once the queues are drained");
  std::move(drain).Invoke();
  return signal == kListenerFailed ? absl::UnavailableError("gRPC can accept no more connections") : stored;
}

}  // namespace tidemill
