#include "tidemill/client.h"

#include <absl/strings/str_cat.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>

#include "tidemill/v1/configuration.grpc.pb.h"
#include "tidemill/v1/fleet.grpc.pb.h"
#include "tidemill/v1/incident.grpc.pb.h"
#include "tidemill/v1/service.grpc.pb.h"

namespace tidemill::client {
namespace {

using ConfigurationStub = v1::ConfigurationService::Stub;
using Stub = v1::TidemillService::Stub;
using FleetStub = v1::FleetService::Stub;
using IncidentStub = v1::IncidentService::Stub;

absl::Status FromGrpc(const grpc::Status& status, const std::string& server) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  if (code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kDeadlineExceeded) {
    return {code, absl::StrCat("the service at ", server, " is unavailable: ", status.error_message())};
  }
  return {code, status.error_message()};
}

class Context final : public grpc::ClientContext {
 public:
  explicit Context(const Options& options) {
    if (!options.token.empty()) AddMetadata("authorization", "Bearer " + options.token);
  }
};

class PipelinedStream final : public IngestStream {
 public:
  // False if the response cannot be read.
  using Reader = std::function<bool(grpc::ByteBuffer&)>;

  PipelinedStream(grpc::Channel& channel, const Options& options, Reader handler)
      : server_(options.server),
        handler_(std::move(handler)),
        context_(options),
        stream_(grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
            &channel, {"/tidemill.v1.TidemillService/IngestStream", grpc::internal::RpcMethod::BIDI_STREAMING},
            &context_)),
        reader_([this] { Read(); }) {}

  ~PipelinedStream() override {
    if (!reader_.joinable()) return;
    context_.TryCancel();
    reader_.join();
    stream_->Finish();
  }

  bool Send(const v1::IngestStreamRequest& request) override {
    grpc::ByteBuffer bytes;
    bool owned = false;
    return grpc::SerializationTraits<v1::IngestStreamRequest>::Serialize(request, &bytes, &owned).ok() && Write(bytes);
  }

  bool SendBytes(std::string_view request) override {
    const grpc::Slice slice(request.data(), request.size());
    return Write({&slice, 1});
  }

  bool WaitUntilInFlight(size_t requests) override {
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] { return ended_ || sent_ - answered_ <= requests; });
    return !ended_;
  }

  absl::Status Finish() override {
    stream_->WritesDone();
    reader_.join();
    return FromGrpc(stream_->Finish(), server_);
  }

 private:
  bool Write(const grpc::ByteBuffer& request) {
    ++sent_;
    return stream_->Write(request);
  }

  void Read() {
    grpc::ByteBuffer response;
    for (bool more = true; more;) {
      more = stream_->Read(&response);
      if (more && !handler_(response)) {
        context_.TryCancel();
        more = false;
      }
      {
        const std::lock_guard lock(mutex_);
        answered_ += more;
        ended_ = !more;
      }
      progress_.notify_one();
    }
  }

  const std::string server_;
  const Reader handler_;
  Context context_;
  const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream_;
  uint64_t sent_ = 0;

  std::mutex mutex_;
  std::condition_variable progress_;
  uint64_t answered_ = 0;
  bool ended_ = false;
  std::thread reader_;
};

std::shared_ptr<grpc::Channel> Connect(const Options& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // the service bounds its responses, but above the default of 4 MiB
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto keep_alive = static_cast<int>(std::clamp<int64_t>(options.keep_alive.count(), 1, INT_MAX));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, keep_alive);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, std::min(keep_alive, 20'000));
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);  // or a Watch, which sends nothing, would ping only twice
  const bool tls = options.tls || !options.ca.empty() || !options.certificate.empty() || !options.key.empty();
  return grpc::CreateCustomChannel(
      options.server,
      tls ? grpc::SslCredentials({options.ca, options.key, options.certificate}) : grpc::InsecureChannelCredentials(),
      arguments);
}

template <typename Response>
absl::StatusOr<v1::Checkpoint> CheckpointOf(const absl::StatusOr<Response>& response) {
  if (!response.ok()) return response.status();
  return response->checkpoint();
}

}  // namespace

class Client::Channel {
 public:
  explicit Channel(Options given)
      : options(std::move(given)), link(Connect(options)), stub(link), incidents(link), fleet(link) {}

  template <typename Service, typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Service::*method)(grpc::ClientContext*, const Request&, Response*),
                                const Request& request, bool patient = false) {
    Context context(options);
    if (!patient) context.set_deadline(std::chrono::system_clock::now() + options.timeout);
    Response response;
    Service& service = std::get<Service&>(std::tie(stub, incidents, fleet, configuration));
    const grpc::Status status = (service.*method)(&context, request, &response);
    if (!status.ok()) return FromGrpc(status, options.server);
    return response;
  }

  const Options options;
  const std::shared_ptr<grpc::Channel> link;
  ConfigurationStub configuration{link};
  Stub stub;
  IncidentStub incidents;
  FleetStub fleet;
};

Client::Client(Options options) : channel_(std::make_unique<Channel>(std::move(options))) {}
Client::~Client() = default;

absl::StatusOr<v1::ResultBatch> Client::Ingest(v1::SampleBatch batch) const {
  v1::IngestRequest request;
  *request.mutable_batch() = std::move(batch);
  absl::StatusOr<v1::IngestResponse> response = channel_->Call(&Stub::Ingest, request);
  if (!response.ok()) return response.status();
  return std::move(*response->mutable_batch());
}

std::unique_ptr<IngestStream> Client::OpenIngestStream(IngestStream::Handler handler) const {
  auto read = [handler = std::move(handler), response = v1::IngestStreamResponse()](grpc::ByteBuffer& bytes) mutable {
    if (!grpc::SerializationTraits<v1::IngestStreamResponse>::Deserialize(&bytes, &response).ok()) return false;
    handler(response);
    return true;
  };
  return std::make_unique<PipelinedStream>(*channel_->link, channel_->options, std::move(read));
}

std::unique_ptr<IngestStream> Client::OpenIngestStreamOfBytes(IngestStream::BytesHandler handler) const {
  auto read = [handler = std::move(handler)](const grpc::ByteBuffer& bytes) {
    grpc::Slice whole;
    if (!bytes.TrySingleSlice(&whole).ok() && !bytes.DumpToSingleSlice(&whole).ok()) return false;
    handler({reinterpret_cast<const char*>(whole.begin()), whole.size()});
    return true;
  };
  return std::make_unique<PipelinedStream>(*channel_->link, channel_->options, std::move(read));
}

absl::StatusOr<v1::PredictResponse> Client::Predict(const v1::PredictRequest& request) const {
  return channel_->Call(&Stub::Predict, request);
}

absl::StatusOr<v1::TrainOnBatchResponse> Client::TrainOnBatch(v1::SampleBatch batch) const {
  v1::TrainOnBatchRequest request;
  *request.mutable_batch() = std::move(batch);
  return channel_->Call(&Stub::TrainOnBatch, request);
}

absl::StatusOr<v1::ResultBatch> Client::PredictOnBatch(v1::SampleBatch batch, uint32_t top_k) const {
  v1::PredictOnBatchRequest request;
  *request.mutable_batch() = std::move(batch);
  request.set_top_k(top_k);
  absl::StatusOr<v1::PredictOnBatchResponse> response = channel_->Call(&Stub::PredictOnBatch, request);
  if (!response.ok()) return response.status();
  return std::move(*response->mutable_batch());
}

absl::Status Client::Watch(const v1::WatchRequest& request, const WatchHandler& handler) const {
  Context context(channel_->options);
  const auto stream = channel_->stub.Watch(&context, request);
  for (v1::WatchResponse response; stream->Read(&response);) {
    if (handler(response)) continue;
    context.TryCancel();
    stream->Finish();
    return absl::OkStatus();
  }
  return FromGrpc(stream->Finish(), channel_->options.server);
}

absl::StatusOr<v1::AddLabelsResponse> Client::AddLabels(const v1::AddLabelsRequest& request) const {
  return channel_->Call(&Stub::AddLabels, request);
}

absl::StatusOr<v1::SetKnownAheadResponse> Client::SetKnownAhead(const v1::SetKnownAheadRequest& request) const {
  return channel_->Call(&Stub::SetKnownAhead, request);
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus(const std::string& model) const {
  v1::GetStatusRequest request;
  request.set_model(model);
  return channel_->Call(&Stub::GetStatus, request);
}

absl::Status Client::PauseTraining(const std::string& model) const {
  v1::PauseTrainingRequest request;
  request.set_model(model);
  return channel_->Call(&Stub::PauseTraining, request).status();
}

absl::Status Client::ResumeTraining(const std::string& model) const {
  v1::ResumeTrainingRequest request;
  request.set_model(model);
  return channel_->Call(&Stub::ResumeTraining, request).status();
}

absl::Status Client::ResetDevice(const std::string& model, const std::string& device) const {
  v1::ResetDeviceRequest request;
  request.set_model(model);
  request.set_device(device);
  return channel_->Call(&Stub::ResetDevice, request).status();
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices(const v1::ListDevicesRequest& request) const {
  return channel_->Call(&FleetStub::ListDevices, request);
}

absl::StatusOr<v1::GetForecastsResponse> Client::GetForecasts(const v1::GetForecastsRequest& request) const {
  return channel_->Call(&FleetStub::GetForecasts, request);
}

absl::StatusOr<v1::SumForecastsResponse> Client::SumForecasts(const v1::SumForecastsRequest& request) const {
  return channel_->Call(&FleetStub::SumForecasts, request, /*patient=*/true);
}

absl::StatusOr<v1::InspectDeviceResponse> Client::InspectDevice(const v1::InspectDeviceRequest& request) const {
  return channel_->Call(&FleetStub::InspectDevice, request);
}

absl::Status Client::DeleteDevice(const std::string& model, const std::string& device) const {
  v1::DeleteDeviceRequest request;
  request.set_model(model);
  request.set_device(device);
  return channel_->Call(&FleetStub::DeleteDevice, request).status();
}

absl::StatusOr<v1::ListIncidentsResponse> Client::ListIncidents(const v1::ListIncidentsRequest& request) const {
  return channel_->Call(&IncidentStub::ListIncidents, request);
}

absl::StatusOr<v1::AcknowledgeIncidentResponse> Client::AcknowledgeIncident(
    const v1::AcknowledgeIncidentRequest& request) const {
  return channel_->Call(&IncidentStub::AcknowledgeIncident, request);
}

absl::StatusOr<v1::MarkIncidentFalseResponse> Client::MarkIncidentFalse(
    const v1::MarkIncidentFalseRequest& request) const {
  return channel_->Call(&IncidentStub::MarkIncidentFalse, request);
}

absl::StatusOr<v1::AddSilenceResponse> Client::AddSilence(const v1::AddSilenceRequest& request) const {
  return channel_->Call(&IncidentStub::AddSilence, request);
}

absl::StatusOr<v1::ListSilencesResponse> Client::ListSilences(const v1::ListSilencesRequest& request) const {
  return channel_->Call(&IncidentStub::ListSilences, request);
}

absl::StatusOr<v1::EndSilenceResponse> Client::EndSilence(const v1::EndSilenceRequest& request) const {
  return channel_->Call(&IncidentStub::EndSilence, request);
}

absl::StatusOr<v1::ListCheckpointsResponse> Client::ListCheckpoints(const std::string& model) const {
  v1::ListCheckpointsRequest request;
  request.set_model(model);
  return channel_->Call(&Stub::ListCheckpoints, request);
}

absl::StatusOr<v1::Checkpoint> Client::WriteCheckpoint(const std::string& model) const {
  v1::WriteCheckpointRequest request;
  request.set_model(model);
  return CheckpointOf(channel_->Call(&Stub::WriteCheckpoint, request, /*patient=*/true));
}

absl::StatusOr<v1::Checkpoint> Client::Rollback(const std::string& model, uint64_t checkpoint_id) const {
  v1::RollbackRequest request;
  request.set_model(model);
  request.set_checkpoint_id(checkpoint_id);
  return CheckpointOf(channel_->Call(&Stub::Rollback, request, /*patient=*/true));
}

absl::StatusOr<v1::Checkpoint> Client::LoadCheckpoint(const std::string& model, std::istream& file) const {
  Context context(channel_->options);
  v1::LoadCheckpointResponse response;
  const auto stream = channel_->stub.LoadCheckpoint(&context, &response);
  v1::LoadCheckpointRequest request;
  request.set_model(model);
  std::string& data = *request.mutable_data();
  do {
    data.resize(size_t{1} << 20);
    file.read(data.data(), static_cast<std::streamsize>(data.size()));
    data.resize(file.gcount());
  } while (stream->Write(request) && file);
  stream->WritesDone();
  const grpc::Status status = stream->Finish();
  if (!status.ok()) return FromGrpc(status, channel_->options.server);
  return response.checkpoint();
}

absl::StatusOr<v1::ReloadReport> Client::Reload() const {
  const auto response = channel_->Call(&ConfigurationStub::Reload, v1::ReloadRequest(), /*patient=*/true);
  if (!response.ok()) return response.status();
  return response->report();
}

absl::StatusOr<v1::ReloadReport> Client::CheckConfiguration(const std::string& text, const std::string& name) const {
  v1::CheckConfigurationRequest request;
  request.set_text(text);
  request.set_name(name);
  const auto response = channel_->Call(&ConfigurationStub::CheckConfiguration, request);
  if (!response.ok()) return response.status();
  return response->report();
}

}  // namespace tidemill::client
