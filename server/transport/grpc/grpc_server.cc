#include "transport/grpc/grpc_server.h"

#include <absl/strings/str_cat.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <cmath>

#include "base/limits.h"
#include "base/status.h"
#include "formats/proto/known_ahead.h"
#include "grpc/health/v1/health.pb.h"
#include "tidemill/v1/service.grpc.pb.h"
#include "transport/grpc/calls.h"
#include "transport/grpc/configuration_service.h"
#include "transport/grpc/fleet_service.h"
#include "transport/grpc/incident_service.h"
#include "transport/grpc/replaceable_credentials.h"
#include "transport/grpc/status_message.h"
#include "transport/grpc/unary_calls.h"

namespace tidemill {
namespace {

using Api = v1::TidemillService;
using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

std::string DeviceOrDefault(const std::string& device) { return device.empty() ? "default" : device; }

void WriteResults(const Schema& schema, const Reusable<Result>& results, v1::ResultBatch& out) {
  ToProto(schema, *out.mutable_schema());
  for (const Result& result : results) ToProto(schema, result, *out.add_results());
}

absl::StatusOr<std::vector<Sample>> ReadQuery(const v1::SampleBatch& batch, const Schema& schema) {
  Reusable<Sample> samples;
  TIDEMILL_RETURN_IF_ERROR(ReadSamples(batch, schema, "default", samples));
  return std::vector<Sample>(std::make_move_iterator(samples.begin()), std::make_move_iterator(samples.end()));
}

absl::StatusOr<int> ReadTopK(uint32_t top_k, const Schema& schema, size_t samples) {
  if (top_k > 0 && schema.kind().answer != AnswerForm::kNextTokens) {
    return absl::InvalidArgumentError(
        absl::StrCat("top_k is for next_token, and the model's task is ", Name(schema.task)));
  }
  if (top_k > kMaxTopK)
    return absl::InvalidArgumentError(absl::StrCat("top_k is ", top_k, ", and the limit is ", kMaxTopK));
  if (top_k * samples <= kMaxBatchOutputs) return static_cast<int>(top_k);
  return absl::InvalidArgumentError(
      absl::StrCat("top_k times the number of samples may be at most ", kMaxBatchOutputs, "; split the batch"));
}

absl::StatusOr<std::vector<Sample>> ReadHistory(const v1::SampleBatch& history, const Schema& schema) {
  if (history.samples_size() > kMaxHistorySamples) {
    return absl::InvalidArgumentError(
        absl::StrCat("the history has ", history.samples_size(), " samples, and the limit is ", kMaxHistorySamples));
  }
  return ReadQuery(history, schema);
}

absl::Status CheckBatch(const v1::SampleBatch& batch, const Schema& schema) {
  if (schema.kind().sequence_network()) return CheckBatchSize(schema, batch.samples_size());
  return absl::InvalidArgumentError(absl::StrCat(
      "model ", Quoted(schema.model), R"( follows devices step by step; a batch needs sample = "sequence")"));
}

// As Api::CallbackService, but requests with lists come as bytes: parsed, they can take forty times as much memory,
// so a stranger's are not. A method that is missing here is served as UNIMPLEMENTED.
using Checkpoints = Api::WithCallbackMethod_WriteCheckpoint<Api::WithCallbackMethod_ListCheckpoints<
    Api::WithCallbackMethod_Rollback<Api::WithCallbackMethod_LoadCheckpoint<Api::Service>>>>;
using Controls =
    Api::WithCallbackMethod_PauseTraining<Api::WithCallbackMethod_ResumeTraining<Api::WithCallbackMethod_ResetDevice<
        Api::WithRawCallbackMethod_AddLabels<Api::WithRawCallbackMethod_SetKnownAhead<Checkpoints>>>>>;
using Queries =
    Api::WithRawCallbackMethod_Predict<Api::WithRawCallbackMethod_Watch<Api::WithCallbackMethod_GetStatus<Controls>>>;
using Batches = Api::WithRawCallbackMethod_TrainOnBatch<Api::WithRawCallbackMethod_PredictOnBatch<Queries>>;
using Methods = Api::WithRawCallbackMethod_Ingest<Api::WithRawCallbackMethod_IngestStream<Batches>>;

class Service final : public Methods {
 public:
  Service(ServiceState& state, size_t max_streams)
      : ingest_streams(state, kIngest),
        watches(state, kRead),
        state_(state),
        max_streams_(max_streams),
        reader_(state),
        ingest_(IngestCalls::Create(state, reader_, ingest_streams)) {}

  RequestReader& reader() { return reader_; }
  size_t most_request_bytes() const { return reader_.most_bytes(); }
  size_t most_arriving_bytes() const { return state_.limits().arriving_bytes; }

  Reactor* Ingest(Context* context, const grpc::ByteBuffer* request, grpc::ByteBuffer* response) override {
    Reactor* reactor = context->DefaultReactor();
    if (const absl::Status allowed = Authorize(*context, kIngest); allowed.ok()) {
      ingest_->Unary(*request, *response, *reactor);
    } else {
      reactor->Finish(ToGrpc(allowed));
    }
    return reactor;
  }

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* IngestStream(Context* context) override {
    const absl::Status admitted = AdmitStream(*context, kIngest, ingest_streams);
    if (!admitted.ok()) return new Refused<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>>(admitted);
    return ingest_->OpenStream(AuthorizationOf(*context));
  }

  grpc::ServerWriteReactor<grpc::ByteBuffer>* Watch(Context* context, const grpc::ByteBuffer* bytes) override {
    v1::WatchRequest request;
    absl::Status admitted = AdmitStream(*context, kRead, watches);
    grpc::ByteBuffer taken = TakeBytes(*bytes);
    Lease lease;
    if (admitted.ok()) admitted = reader_.Read(taken, request, lease);
    if (!admitted.ok()) return new Refused<grpc::ServerWriteReactor<grpc::ByteBuffer>>(admitted);
    return OpenWatch(request, AuthorizationOf(*context), state_, watches);
  }

  Reactor* Predict(Context* context, const grpc::ByteBuffer* bytes, grpc::ByteBuffer* out) override {
    using Request = v1::PredictRequest;
    return WithRequest<Request>(
        *context, kRead, *bytes,
        [this, out](const Request& request, const HeldModel& held, Reactor& reactor, Lease& lease) -> absl::Status {
          Model& model = *held->model;
          TIDEMILL_ASSIGN_OR_RETURN(const int top_k, ReadTopK(request.top_k(), model.schema(), 1));
          TIDEMILL_ASSIGN_OR_RETURN(std::vector<Sample> history, ReadHistory(request.history(), model.schema()));
          if (!request.has_what_if())  // for which it has leased more already
            TIDEMILL_RETURN_IF_ERROR(reader_.LeaseDecoded(request.history(), model.schema(), 1, top_k, lease));
          TIDEMILL_ASSIGN_OR_RETURN(std::vector<KnownValues> what_if, ReadWhatIf(request.what_if(), model.schema()));
          const std::string device = DeviceOrDefault(request.device());
          for (Sample& sample : history) sample.device = device;
          auto done = FinishWithPrediction(state_, model.schema(), what_if, *out,
                                           [&reactor, lease](const grpc::Status& status) { reactor.Finish(status); });
          model.Predict(device, std::move(history), top_k, std::move(what_if), std::move(done));
          return absl::OkStatus();
        });
  }

  Reactor* TrainOnBatch(Context* context, const grpc::ByteBuffer* bytes, grpc::ByteBuffer* out) override {
    using Request = v1::TrainOnBatchRequest;
    return WithRequest<Request>(
        *context, kIngest, *bytes,
        [this, out](const Request& request, const HeldModel& held, Reactor& reactor, Lease& lease) -> absl::Status {
          Model& model = *held->model;
          TIDEMILL_RETURN_IF_ERROR(CheckBatch(request.batch(), model.schema()));
          TIDEMILL_RETURN_IF_ERROR(
              reader_.LeaseDecoded(request.batch(), model.schema(), request.batch().samples_size(), 0, lease));
          auto command = std::make_unique<UnaryCommand>(Command::Kind::kTrainBatch, state_, reactor);
          command->lease = lease;
          command->respond = [&model, out](const Command& done) {
            v1::TrainOnBatchResponse response;
            WriteResults(model.schema(), done.results, *response.mutable_batch());
            if (!std::isnan(done.loss)) response.set_loss(done.loss);
            *out = ToBytes(response);
          };
          TIDEMILL_RETURN_IF_ERROR(ReadSamples(request.batch(), model.schema(), "default", command->samples));
          return UnaryCommand::Submit(held, std::move(command));
        });
  }

  Reactor* PredictOnBatch(Context* context, const grpc::ByteBuffer* bytes, grpc::ByteBuffer* out) override {
    using Request = v1::PredictOnBatchRequest;
    return WithRequest<Request>(
        *context, kRead, *bytes,
        [this, out](const Request& request, const HeldModel& held, Reactor& reactor, Lease& lease) -> absl::Status {
          Model& model = *held->model;
          TIDEMILL_RETURN_IF_ERROR(CheckBatch(request.batch(), model.schema()));
          TIDEMILL_ASSIGN_OR_RETURN(const int top_k,
                                    ReadTopK(request.top_k(), model.schema(), request.batch().samples_size()));
          TIDEMILL_RETURN_IF_ERROR(
              reader_.LeaseDecoded(request.batch(), model.schema(), request.batch().samples_size(), top_k, lease));
          TIDEMILL_ASSIGN_OR_RETURN(std::vector<Sample> samples, ReadQuery(request.batch(), model.schema()));
          model.PredictBatch(std::move(samples), top_k,
                             [this, &model, &reactor, out, lease](absl::StatusOr<Reusable<Result>> results) {
                               if (!results.ok())
                                 return reactor.Finish(ToGrpc(state_.Refuse(std::move(results).status())));
                               v1::PredictOnBatchResponse response;
                               WriteResults(model.schema(), *results, *response.mutable_batch());
                               *out = ToBytes(response);
                               reactor.Finish(grpc::Status::OK);
                             });
          return absl::OkStatus();
        });
  }

  Reactor* AddLabels(Context* context, const grpc::ByteBuffer* bytes, grpc::ByteBuffer* out) override {
    using Request = v1::AddLabelsRequest;
    return WithRequest<Request>(
        *context, kIngest, *bytes,
        [this, out](const Request& request, const HeldModel& held, Reactor& reactor, Lease& lease) -> absl::Status {
          Model& model = *held->model;
          auto command = std::make_unique<UnaryCommand>(Command::Kind::kLabels, state_, reactor);
          command->lease = lease;
          command->respond = [out](const Command& done) {
            v1::AddLabelsResponse response;
            for (const LabelAnswer& answer : done.answers) ToProto(answer, *response.add_answers());
            *out = ToBytes(response);
          };
          TIDEMILL_RETURN_IF_ERROR(ReadLabels(request, model.schema(), WallTime(), command->labels));
          return UnaryCommand::Submit(held, std::move(command));
        });
  }

  Reactor* SetKnownAhead(Context* context, const grpc::ByteBuffer* bytes, grpc::ByteBuffer* out) override {
    using Request = v1::SetKnownAheadRequest;
    return WithRequest<Request>(
        *context, kIngest, *bytes,
        [this, out](const Request& request, const HeldModel& held, Reactor& reactor, Lease& lease) -> absl::Status {
          Model& model = *held->model;
          TIDEMILL_ASSIGN_OR_RETURN(auto rows, ReadKnownAhead(request.known_ahead(), model.schema()));
          auto command = std::make_unique<UnaryCommand>(Command::Kind::kKnownAhead, state_, reactor);
          command->lease = lease;
          command->respond = [out](const Command& done) { *out = ToBytes(KnownAheadResponse(done.answers)); };
          for (KnownValues& row : rows) command->known.Add() = std::move(row);
          return UnaryCommand::Submit(held, std::move(command));
        });
  }

  Reactor* GetStatus(Context* context, const v1::GetStatusRequest* request, v1::GetStatusResponse* response) override {
    const auto write = [this, context, response](const Model* only, Reactor& reactor) {
      WriteStatus(state_, only, state_.access().Check(AuthorizationOf(*context), kRead).ok(), *response);
      reactor.Finish(grpc::Status::OK);
    };
    if (!request->model().empty()) {
      return CallModel(state_, *context, kAnyRole, request->model(), [write](const HeldModel& held, Reactor& reactor) {
        write(held->model, reactor);
        return absl::OkStatus();
      });
    }
    Reactor* reactor = context->DefaultReactor();
    if (const absl::Status allowed = Authorize(*context, kAnyRole); allowed.ok()) {
      state_.WhenSettled([write, reactor] { write(nullptr, *reactor); });
    } else {
      reactor->Finish(ToGrpc(allowed));
    }
    return reactor;
  }

  Reactor* PauseTraining(Context* context, const v1::PauseTrainingRequest* request,
                         v1::PauseTrainingResponse*) override {
    return Control(*context, request->model(), Command::Kind::kPauseTraining, "");
  }

  Reactor* ResumeTraining(Context* context, const v1::ResumeTrainingRequest* request,
                          v1::ResumeTrainingResponse*) override {
    return Control(*context, request->model(), Command::Kind::kResumeTraining, "");
  }

  Reactor* ResetDevice(Context* context, const v1::ResetDeviceRequest* request, v1::ResetDeviceResponse*) override {
    return Control(*context, request->model(), Command::Kind::kResetDevice, DeviceOrDefault(request->device()));
  }

  Reactor* WriteCheckpoint(Context* context, const v1::WriteCheckpointRequest* request,
                           v1::WriteCheckpointResponse* response) override {
    return WithCheckpointer(*context, request->model(),
                            [this, response](const HeldModel& held, Checkpointer& checkpointer, Reactor& reactor) {
                              checkpointer.Write(Finishing(held, reactor, *response->mutable_checkpoint()));
                            });
  }

  Reactor* ListCheckpoints(Context* context, const v1::ListCheckpointsRequest* request,
                           v1::ListCheckpointsResponse* response) override {
    return WithCheckpointer(*context, request->model(),
                            [this, response](const HeldModel& held, Checkpointer& checkpointer, Reactor& reactor) {
                              disk_.Run([held, &checkpointer, &reactor, response] {
                                for (const Checkpoint& checkpoint : checkpointer.List())
                                  ToProto(checkpoint, *response->add_checkpoints());
                                reactor.Finish(grpc::Status::OK);
                              });
                            });
  }

  Reactor* Rollback(Context* context, const v1::RollbackRequest* request, v1::RollbackResponse* response) override {
    return WithCheckpointer(
        *context, request->model(),
        [this, request, response](const HeldModel& held, Checkpointer& checkpointer, Reactor& reactor) {
          checkpointer.Rollback(request->checkpoint_id(), Finishing(held, reactor, *response->mutable_checkpoint()));
        });
  }

  grpc::ServerReadReactor<v1::LoadCheckpointRequest>* LoadCheckpoint(Context* context,
                                                                     v1::LoadCheckpointResponse* response) override {
    const absl::Status allowed = Authorize(*context, kAdmin);
    if (!allowed.ok()) return new Refused<grpc::ServerReadReactor<v1::LoadCheckpointRequest>>(allowed);
    return OpenUpload(*context, state_, disk_, *response);
  }

  OpenStreams ingest_streams, watches;

 private:
  absl::Status Authorize(const Context& context, uint8_t roles) {
    return state_.Authorize(AuthorizationOf(context), roles);
  }

  absl::Status AdmitStream(const Context& context, uint8_t roles, OpenStreams& streams) {
    TIDEMILL_RETURN_IF_ERROR(Authorize(context, roles));
    absl::Status room = streams.CheckRoom(max_streams_);
    return room.ok() ? room : state_.Refuse(std::move(room));
  }

  Checkpointer::Done Finishing(const HeldModel& held, Reactor& reactor, v1::Checkpoint& out) {
    return FinishWithCheckpoint(state_, out,
                                [held, &reactor](grpc::Status status) { reactor.Finish(std::move(status)); });
  }

  Reactor* WithCheckpointer(Context& context, const std::string& name,
                            const std::function<void(const HeldModel&, Checkpointer&, Reactor&)>& start) {
    return CallModel(state_, context, kAdmin, name, [start](const HeldModel& held, Reactor& reactor) -> absl::Status {
      TIDEMILL_ASSIGN_OR_RETURN(Checkpointer* const checkpointer, CheckpointerOf(*held->model));
      start(held, *checkpointer, reactor);
      return absl::OkStatus();
    });
  }

  template <typename Request, typename Start>
  Reactor* WithRequest(Context& context, uint8_t roles, const grpc::ByteBuffer& received, Start start) {
    return CallModelWith<Request>(state_, reader_, context, roles, received, std::move(start));
  }

  Reactor* Control(Context& context, const std::string& name, Command::Kind kind, const std::string& device) {
    return CallModel(state_, context, kAdmin, name, [this, kind, device](const HeldModel& held, Reactor& reactor) {
      auto command = std::make_unique<UnaryCommand>(kind, state_, reactor);
      command->device = device;
      return UnaryCommand::Submit(held, std::move(command));
    });
  }

  ServiceState& state_;
  const size_t max_streams_;
  RequestReader reader_;
  const std::unique_ptr<IngestCalls> ingest_;
  TaskPool disk_{1, "grpc-disk"};  // since a reaction must not wait; each open call has one task here at most
};

class RunningGrpcServer final : public GrpcServer {
 public:
  RunningGrpcServer(ServiceState& state, size_t max_streams)
      : service_(state, max_streams),
        incidents_(MakeIncidentService(state)),
        fleet_(MakeFleetService(state, service_.reader())) {}

  ~RunningGrpcServer() override {
    if (!server_) return;
    StopIntake();
    service_.watches.StopAll();
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
  }

  void ServeReloads(ServiceState& state, Reloading& reloading) {
    configuration_ = MakeConfigurationService(state, reloading);
  }

  absl::Status Listen(const std::string& address, const TlsFiles& tls) {
    TIDEMILL_ASSIGN_OR_RETURN(TlsText text, TlsText::Read(tls));
    if (!tls.certificate.empty()) tls_ = std::make_shared<ReplaceableCredentials>(std::move(text));
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // gRPC serves health without its descriptors. Linking them lets reflection describe it, as grpcurl needs.
    grpc::health::v1::HealthCheckRequest::descriptor();

    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, tls_ ? tls_ : grpc::InsecureServerCredentials(), &port_);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A device that loses power closes nothing, and its streams would count against the limit for good.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 120'000);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    builder.SetMaxReceiveMessageSize(static_cast<int>(service_.most_request_bytes()));
    // gRPC slows senders down well before this is reached.
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(service_.most_arriving_bytes()));
    builder.RegisterService(&service_);
    builder.RegisterService(incidents_.get());
    if (configuration_) builder.RegisterService(configuration_.get());
    builder.RegisterService(fleet_.get());
    server_ = builder.BuildAndStart();
    if (!server_) {
      return absl::UnavailableError(absl::StrCat("cannot listen for gRPC on ", address,
                                                 ": the port is in use, or the address is not this machine's; "
                                                 "change `grpc` under [server]"));
    }
    server_->GetHealthCheckService()->SetServingStatus(Api::service_full_name(), true);
    server_->GetHealthCheckService()->SetServingStatus(kIncidentServiceName, true);
    server_->GetHealthCheckService()->SetServingStatus(kFleetServiceName, true);
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void StopIntake() override {
    server_->GetHealthCheckService()->Shutdown();
    service_.ingest_streams.StopAll();
  }

  void UseCertificates(const TlsText& text) override {
    if (tls_) tls_->Replace(text);
  }

  void CheckTokens() override {
    service_.ingest_streams.CheckTokens();
    service_.watches.CheckTokens();
  }

  void EndWatches(const Model& model, const absl::Status& why) override { service_.watches.Leave(model, why); }

 private:
  Service service_;
  const std::unique_ptr<grpc::Service> incidents_;
  const std::unique_ptr<grpc::Service> fleet_;
  int port_ = 0;
  std::unique_ptr<grpc::Service> configuration_;
  std::shared_ptr<ReplaceableCredentials> tls_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServerOptions& options, ServiceState& state,
                                                              Reloading* reloading) {
  auto server = std::make_unique<RunningGrpcServer>(state, options.max_streams);
  if (reloading != nullptr) server->ServeReloads(state, *reloading);
  TIDEMILL_RETURN_IF_ERROR(server->Listen(options.grpc, options.tls));
  return server;
}

}  // namespace tidemill
