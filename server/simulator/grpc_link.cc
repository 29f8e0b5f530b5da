#include "formats/proto/ingest_wire.h"
#include "formats/proto/protobuf.h"
#include "formats/proto/wire.h"
#include "simulator/links.h"
#include "tidemill/client.h"

namespace tidemill::simulator {
namespace {

bool IsAccepted(std::string_view result) {
  WireReader reader(result);
  for (WireField field; reader.Next(field);) {
    if (field.tag == WireField::Tag(v1::Result::kOutcomeFieldNumber)) return field.bits == v1::OUTCOME_ACCEPTED;
  }
  return false;
}

// It reads only the outcome of a result, since it often shares its cores with the service that it measures.
class GrpcLink final : public Link {
 public:
  GrpcLink(const client::Client& client, Fleet& fleet, Simulation& simulation)
      : fleet_(fleet),
        simulation_(simulation),
        stream_(client.OpenIngestStreamOfBytes([this](std::string_view response) { Receive(response); })) {
    v1::SampleBatch empty;
    StartBatch(fleet.schema(), empty);
    columns_ = empty.SerializeAsString();
  }

  absl::Status Send(int count) override {
    batch_ = columns_;
    for (int i = 0; i < count; ++i) AppendWireSample(fleet_.schema(), fleet_.Next(), batch_);
    const bool sent = stream_->SendBytes(WireBytes(v1::IngestStreamRequest::kBatchFieldNumber, batch_));
    return sent ? absl::OkStatus() : absl::UnavailableError("the service ended the stream");
  }

  absl::Status Finish() override {
    const absl::Status finished = stream_->Finish();
    return finished.ok() ? refusal_ : finished;
  }

 private:
  void Receive(std::string_view response) {
    int count = 0;
    WireReader reader(response);
    for (WireField field; reader.Next(field);) {
      if (field.tag == WireField::Tag(v1::IngestStreamResponse::kBatchFieldNumber, WireField::kBytes)) {
        count += CountResults(field.bytes);
      } else if (field.tag == WireField::Tag(v1::IngestStreamResponse::kErrorFieldNumber, WireField::kBytes)) {
        refusal_.Update(absl::InvalidArgumentError(std::string(field.bytes)));
      }
    }
    simulation_.OnAnswered(answered_, count);
    answered_ += count;
  }

  int CountResults(std::string_view batch) {
    int count = 0;
    WireReader reader(batch);
    for (WireField field; reader.Next(field);) {
      if (field.tag != WireField::Tag(v1::ResultBatch::kResultsFieldNumber, WireField::kBytes)) continue;
      ++count;
      if (IsAccepted(field.bytes)) continue;
      parsed_.ParseFromArray(field.bytes.data(), static_cast<int>(field.bytes.size()));
      FromProto(fleet_.schema(), parsed_, refused_);
      simulation_.OnRefused(Name(refused_.outcome), refused_.reason);
    }
    return count;
  }

  Fleet& fleet_;
  Simulation& simulation_;
  std::string columns_, batch_;  // a SampleBatch without its samples, and with them
  uint64_t answered_ = 0;
  v1::Result parsed_;
  Result refused_;
  absl::Status refusal_;
  const std::unique_ptr<client::IngestStream> stream_;
};

}  // namespace

std::unique_ptr<Link> OpenGrpcLink(const client::Client& client, Fleet& fleet, Simulation& simulation) {
  return std::make_unique<GrpcLink>(client, fleet, simulation);
}

}  // namespace tidemill::simulator
