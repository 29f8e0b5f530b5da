// A blocking client of the Tidemill service. It depends on the API's messages alone.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <functional>
#include <istream>
#include <memory>
#include <string>
#include <string_view>

#include "tidemill/v1/configuration.pb.h"
#include "tidemill/v1/fleet.pb.h"
#include "tidemill/v1/incident.pb.h"
#include "tidemill/v1/service.pb.h"

namespace tidemill::client {

struct Options {
  std::string server = "127.0.0.1:50051";
  std::chrono::milliseconds timeout = std::chrono::seconds(60);  // of each call that is not a stream or a checkpoint's
  std::string token;                                             // if the service has tokens

  // TLS is used if any of these is set. They are PEM text, not paths.
  bool tls = false;
  std::string ca;                // vouches for the service; by default the system's authorities do
  std::string certificate, key;  // for a service that wants one

  // After so long a silence during a call, the service is pinged, and the call fails unless it answers within 20
  // seconds or this time, whichever is less. A service hangs up on a client that pings more often than every five
  // minutes.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(310);
};

// Sends batches without waiting for their results. One thread at a time may use it.
class IngestStream {
 public:
  // Called on the stream's own thread, once for each request, in order.
  using Handler = std::function<void(const v1::IngestStreamResponse&)>;
  // Likewise, with the response still serialised.
  using BytesHandler = std::function<void(std::string_view)>;

  // Cancels the stream, unless Finish was called.
  virtual ~IngestStream() = default;

  // Waits only while the service holds back. False once the stream has ended; Finish tells why.
  virtual bool Send(const v1::IngestStreamRequest& request) = 0;
  // Likewise, for a request that is serialised already.
  virtual bool SendBytes(std::string_view request) {
    v1::IngestStreamRequest parsed;
    return parsed.ParseFromArray(request.data(), static_cast<int>(request.size())) && Send(parsed);
  }
  // Waits until at most `requests` are unanswered. False once the stream has ended.
  virtual bool WaitUntilInFlight(size_t requests) = 0;
  // Waits for the remaining responses. Call it once.
  virtual absl::Status Finish() = 0;
};

// Thread-safe. A model's name may be empty if the service has one model. All text must be UTF-8.
class Client {
 public:
  // Returns false to stop watching.
  using WatchHandler = std::function<bool(const v1::WatchResponse&)>;

  // It connects at the first call.
  explicit Client(Options options = {});
  ~Client();

  absl::StatusOr<v1::ResultBatch> Ingest(v1::SampleBatch batch) const;
  // The stream must not outlive the client.
  std::unique_ptr<IngestStream> OpenIngestStream(IngestStream::Handler handler) const;
  // For a caller that passes responses on, or reads only a little of each.
  std::unique_ptr<IngestStream> OpenIngestStreamOfBytes(IngestStream::BytesHandler handler) const;
  absl::StatusOr<v1::PredictResponse> Predict(const v1::PredictRequest& request) const;
  // These two are for models of whole sequences or of next_token. The results are from before the update.
  absl::StatusOr<v1::TrainOnBatchResponse> TrainOnBatch(v1::SampleBatch batch) const;
  // `top_k` is as in PredictRequest.
  absl::StatusOr<v1::ResultBatch> PredictOnBatch(v1::SampleBatch batch, uint32_t top_k = 0) const;
  // Returns when `handler` says so or the stream ends.
  absl::Status Watch(const v1::WatchRequest& request, const WatchHandler& handler) const;
  absl::StatusOr<v1::AddLabelsResponse> AddLabels(const v1::AddLabelsRequest& request) const;
  absl::StatusOr<v1::SetKnownAheadResponse> SetKnownAhead(const v1::SetKnownAheadRequest& request) const;

  // With no name, of every model.
  absl::StatusOr<v1::GetStatusResponse> GetStatus(const std::string& model = "") const;
  absl::Status PauseTraining(const std::string& model) const;
  absl::Status ResumeTraining(const std::string& model) const;
  absl::Status ResetDevice(const std::string& model, const std::string& device) const;

  absl::StatusOr<v1::ListDevicesResponse> ListDevices(const v1::ListDevicesRequest& request) const;
  absl::StatusOr<v1::GetForecastsResponse> GetForecasts(const v1::GetForecastsRequest& request) const;
  // It waits for as long as a large fleet takes.
  absl::StatusOr<v1::SumForecastsResponse> SumForecasts(const v1::SumForecastsRequest& request) const;
  absl::StatusOr<v1::InspectDeviceResponse> InspectDevice(const v1::InspectDeviceRequest& request) const;
  absl::Status DeleteDevice(const std::string& model, const std::string& device) const;

  absl::StatusOr<v1::ListIncidentsResponse> ListIncidents(const v1::ListIncidentsRequest& request) const;
  absl::StatusOr<v1::AcknowledgeIncidentResponse> AcknowledgeIncident(
      const v1::AcknowledgeIncidentRequest& request) const;
  absl::StatusOr<v1::MarkIncidentFalseResponse> MarkIncidentFalse(const v1::MarkIncidentFalseRequest& request) const;
  absl::StatusOr<v1::AddSilenceResponse> AddSilence(const v1::AddSilenceRequest& request) const;
  absl::StatusOr<v1::ListSilencesResponse> ListSilences(const v1::ListSilencesRequest& request) const;
  absl::StatusOr<v1::EndSilenceResponse> EndSilence(const v1::EndSilenceRequest& request) const;

  // These wait for as long as the service's disk takes. Each but the list returns the checkpoint that it left.
  absl::StatusOr<v1::ListCheckpointsResponse> ListCheckpoints(const std::string& model) const;
  absl::StatusOr<v1::Checkpoint> WriteCheckpoint(const std::string& model) const;
  absl::StatusOr<v1::Checkpoint> Rollback(const std::string& model, uint64_t checkpoint_id) const;
  absl::StatusOr<v1::Checkpoint> LoadCheckpoint(const std::string& model, std::istream& file) const;

  // It waits for as long as the reload takes. A file that is refused is no error: see the report's `verdict`.
  absl::StatusOr<v1::ReloadReport> Reload() const;
  // What Reload would say if the service's file held `text`. `name` is for messages.
  absl::StatusOr<v1::ReloadReport> CheckConfiguration(const std::string& text, const std::string& name) const;

 private:
  class Channel;
  std::unique_ptr<Channel> channel_;
};

}  // namespace tidemill::client
