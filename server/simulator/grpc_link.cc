#include "formats/proto/protobuf.h"
#include "simulator/links.h"
#include "tidemill/client.h"

namespace tidemill::simulator {
namespace {

class GrpcLink final : public Link {
 public:
  GrpcLink(const client::Client& client, Fleet& fleet, Simulation& simulation)
      : fleet_(fleet),
        simulation_(simulation),
        stream_(client.OpenIngestStream([this](const v1::IngestStreamResponse& response) { Receive(response); })) {
    StartBatch(fleet.schema(), *request_.mutable_batch());
  }

  absl::Status Send(int count) override {
    v1::SampleBatch& batch = *request_.mutable_batch();
    batch.clear_samples();
    for (int i = 0; i < count; ++i) ToProto(fleet_.schema(), fleet_.Next(), *batch.add_samples());
    return stream_->Send(request_) ? absl::OkStatus() : absl::UnavailableError("the service ended the stream");
  }

  absl::Status Finish() override {
    const absl::Status finished = stream_->Finish();
    return finished.ok() ? refusal_ : finished;
  }

 private:
  void Receive(const v1::IngestStreamResponse& response) {
    if (!response.error().empty()) refusal_.Update(absl::InvalidArgumentError(response.error()));
    for (const v1::Result& result : response.batch().results()) {
      if (result.outcome() == v1::OUTCOME_ACCEPTED) continue;
      FromProto(fleet_.schema(), result, refused_);
      simulation_.OnRefused(Name(refused_.outcome), refused_.reason);
    }
    simulation_.OnAnswered(answered_, response.batch().results_size());
    answered_ += response.batch().results_size();
  }

  Fleet& fleet_;
  Simulation& simulation_;
  v1::IngestStreamRequest request_;
  uint64_t answered_ = 0;
  Result refused_;
  absl::Status refusal_;
  const std::unique_ptr<client::IngestStream> stream_;
};

}  // namespace

std::unique_ptr<Link> OpenGrpcLink(const client::Client& client, Fleet& fleet, Simulation& simulation) {
  return std::make_unique<GrpcLink>(client, fleet, simulation);
}

}  // namespace tidemill::simulator
