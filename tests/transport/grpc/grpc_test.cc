// What needs a worker that can be held or broken at will. tests/e2e has the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "formats/proto/protobuf.h"
#include "tidemill/client.h"
#include "transport/grpc/calls.h"
#include "transport/grpc/grpc_server.h"
#include "transport/grpc/request_reader.h"
#include "transport/http/metrics.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

struct Switches {
  std::atomic<bool> held = false;
  std::atomic<bool> broken = false;
};

// Accepts every sample, when the test lets it.
class HeldLearner final : public Learner {
 public:
  explicit HeldLearner(Switches& switches) : switches_(switches) {}

  absl::Status Feed(const Sample& sample, Result& result) override {
    switches_.held.wait(true);
    if (failed()) return absl::InternalError("the card fell out");
    result.Clear();
    result.id = sample.id;
    ++fed_;
    return absl::OkStatus();
  }
  absl::Status FeedAll(std::span<const Sample> samples, std::span<Result> results) override {
    absl::Status status;
    for (size_t i = 0; i < samples.size(); ++i) status.Update(Feed(samples[i], results[i]));
    return status;
  }
  absl::Status Flush() override { return absl::OkStatus(); }
  absl::Status Drain() override { return absl::OkStatus(); }
  uint64_t answered() const override { return fed_; }
  absl::StatusOr<LabelAnswer> ApplyLabel(const Label&) override { return LabelAnswer{}; }
  absl::Status EndWaits(const std::string&) override { return absl::OkStatus(); }
  absl::Status ResetDevice(const std::string&) override { return absl::OkStatus(); }
  absl::Status SetTraining(bool) override { return absl::OkStatus(); }
  absl::StatusOr<Result> Predict(const std::string&, std::span<const Sample>, int,
                                 std::span<const KnownValues>) override {
    return Result{};
  }
  absl::StatusOr<std::string> SetKnownAhead(const KnownValues&) override { return ""; }
  absl::StatusOr<std::optional<Result>> PredictInSteps(const std::string&, std::span<const Sample>, int,
                                                       std::span<const KnownValues>, size_t,
                                                       HistoryProgress&) override {
    return absl::UnimplementedError("");
  }
  void TakeIncidents(std::vector<Incident>&) override {}
  absl::StatusOr<std::vector<Incident>> OpenIncidents() override { return std::vector<Incident>(); }
  absl::Status CheckOverdue(Nanos, Nanos) override { return absl::OkStatus(); }
  absl::Status MarkFalse(const Incident&) override { return absl::OkStatus(); }
  absl::StatusOr<bool> ContinueSurvey(Nanos, SurveyProgress&) override { return true; }
  absl::Status SetLimits(const DeviceLimits&) override { return absl::OkStatus(); }
  DeviceLimits stored_limits() const override { return {}; }
  absl::Status CheckBatch(std::span<const Sample>, int) const override { return absl::UnimplementedError(""); }
  absl::Status PredictBatch(std::span<const Sample>, int, Reusable<Result>&) override {
    return absl::UnimplementedError("");
  }
  absl::StatusOr<double> TrainBatch(std::span<const Sample>, Reusable<Result>&) override {
    return absl::UnimplementedError("");
  }
  absl::StatusOr<size_t> ForgetDevices(const DeviceFilter&) override { return 0; }
  absl::StatusOr<size_t> AdoptDevices(MovingDevices&, const DeviceFilter&) override { return 0; }
  absl::Status Donate(const DeviceFilter&, Donation&) override { return absl::UnimplementedError(""); }
  void ClearCounts() override {}
  absl::Status ReadWeights(std::vector<float>&) override { return absl::UnimplementedError(""); }
  absl::Status SetWeights(std::span<const float>) override { return absl::UnimplementedError(""); }
  absl::Status AddToWeights(std::span<const float>) override { return absl::UnimplementedError(""); }
  absl::StatusOr<NamedWeights> Export() override { return absl::UnimplementedError(""); }
  absl::Status Import(const NamedWeights&) override { return absl::UnimplementedError(""); }
  absl::StatusOr<size_t> Expire(Nanos) override { return 0; }
  absl::Status CloseRows(Nanos, Reusable<Result>&) override { return absl::OkStatus(); }
  absl::Status BeginSnapshot() override { return absl::UnimplementedError(""); }
  absl::StatusOr<bool> ContinueSnapshot(size_t, std::string&) override { return absl::UnimplementedError(""); }
  absl::Status Restore(const Compatibility&, const NextPiece&) override { return absl::UnimplementedError(""); }
  void PutOffRehearsal() override {}
  bool owes_rehearsal() const override { return false; }
  absl::Status Rehearse() override { return absl::OkStatus(); }
  bool failed() const override { return switches_.broken; }
  void ReadStats(LearnerStats&) const override {}

 private:
  Switches& switches_;
  uint64_t fed_ = 0;
};

class GrpcTest : public testing::Test {
 protected:
  static constexpr int kRoom = 8;

  ~GrpcTest() override {
    Release();
    server_->StopIntake();
    EXPECT_TRUE(model_->Stop().ok());
  }

  void Release() {
    switches_.held = false;
    switches_.held.notify_all();
  }

  v1::IngestStreamRequest Request(int id) const {
    v1::IngestStreamRequest request;
    StartBatch(schema_, *request.mutable_batch());
    ToProto(schema_, Sample{.id = std::to_string(id), .values = {1}}, *request.mutable_batch()->add_samples());
    return request;
  }

  // Holds the worker, and sends `count` samples one to a request.
  std::unique_ptr<client::IngestStream> FillQueue(int count) {
    switches_.held = true;
    auto stream = client_.OpenIngestStream([this](const v1::IngestStreamResponse& response) {
      for (const v1::Result& result : response.batch().results()) answered_.push_back(std::stoi(result.id()));
    });
    for (int id = 0; id < count; ++id) EXPECT_TRUE(stream->Send(Request(id)));
    while (model_->status().queue_depth < kRoom) std::this_thread::yield();
    // Time for a server without backpressure to read on. No outcome of a right one depends on it.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return stream;
  }

  void ExpectAnswersInOrder() const {
    for (int i = 0; i < answered_.size(); ++i) EXPECT_EQ(answered_[i], i);
  }

  const Schema schema_{.model = "m", .inputs = {"a"}, .targets = {"a"}};
  Switches switches_;
  std::unique_ptr<Model> model_ = Model::Start({.schema = schema_}, std::make_unique<HeldLearner>(switches_),
                                               {.max_size = 2, .max_delay = 0, .max_queued = kRoom});
  ServiceState state_{{ServedModel{model_.get()}}};
  std::unique_ptr<GrpcServer> server_ = *GrpcServer::Start({.grpc = "127.0.0.1:0"}, state_);
  client::Client client_{{.server = "127.0.0.1:" + std::to_string(server_->port())}};
  std::vector<int> answered_;
};

TEST_F(GrpcTest, AFullQueueHoldsAStreamBackAndLosesNothing) {
  const auto stream = FillQueue(100);
  EXPECT_TRUE(client_.GetStatus().ok());
  Release();
  EXPECT_TRUE(stream->Finish().ok());
  EXPECT_EQ(answered_.size(), 100);
  ExpectAnswersInOrder();
}

TEST_F(GrpcTest, AStopAnswersWhatWasReadWhichIsTheQueueAndOneMore) {
  const auto stream = FillQueue(100);
  server_->StopIntake();
  Release();
  EXPECT_TRUE(absl::IsUnavailable(stream->Finish()));
  EXPECT_THAT(answered_.size(), testing::AnyOf(kRoom, kRoom + 1));
  ExpectAnswersInOrder();
}

TEST_F(GrpcTest, AClientMayVanishWhileItsRequestWaitsForRoom) {
  FillQueue(100).reset();
  Release();
  const absl::StatusOr<v1::ResultBatch> answer = client_.Ingest(Request(7).batch());
  ASSERT_TRUE(answer.ok());
  EXPECT_EQ(answer->results(0).id(), "7");
}

TEST_F(GrpcTest, AFailedModelEndsItsStreamsAndMakesTheServiceUnready) {
  EXPECT_TRUE(state_.Ready().ok());
  const auto stream = FillQueue(20);
  switches_.broken = true;
  Release();
  EXPECT_THAT(stream->Finish().ToString(), HasSubstr("the card fell out"));
  EXPECT_TRUE(answered_.empty());
  EXPECT_THAT(client_.Ingest(Request(0).batch()).status().ToString(), HasSubstr("the card fell out"));
  EXPECT_THAT(state_.Ready().ToString(), HasSubstr("the card fell out"));
  EXPECT_THAT(MetricsText(state_), HasSubstr("tidemill_model_failed{model=\"m\"} 1\n"));
  EXPECT_FALSE(client_.GetStatus()->ready());
}

TEST_F(GrpcTest, AUnaryCallLetsGoOfItsBytesWhileItWaits) {
  struct Reactor : grpc::ServerUnaryReactor {
    void OnDone() override {}
  } reactor;
  RequestReader reader(state_);
  OpenStreams streams(state_, kIngest);
  const std::unique_ptr<IngestCalls> calls = IngestCalls::Create(state_, reader, streams);
  grpc::ByteBuffer request = ToBytes(Request(1)), response;
  switches_.held = true;
  calls->Unary(request, response, reactor);
  EXPECT_FALSE(request.Valid());
  Release();
  EXPECT_TRUE(client_.Ingest(Request(2).batch()).ok());  // which is answered after it
  EXPECT_TRUE(response.Valid());
}

class SequenceGrpcTest : public testing::Test {
 protected:
  ~SequenceGrpcTest() override { EXPECT_TRUE(model_->Stop().ok()); }

  static LearnerOptions Options() {
    LearnerOptions options{
        .schema = {.model = "m", .task = TaskKind::kRegress, .labels = {"y"}, .sequence = true, .text = "note"},
        .backend = "cpu"};
    SetDefaults(options);
    options.network = {.hidden = 4, .vocabulary = 16};
    return options;
  }

  std::unique_ptr<Model> model_ = Model::Start(Options(), Learner::Create(Options()).value(), {});
  ServiceState state_{{ServedModel{model_.get()}}};
};

TEST_F(SequenceGrpcTest, TheClientTrainsAndPredictsOnBatches) {
  const std::unique_ptr<GrpcServer> server = *GrpcServer::Start({.grpc = "127.0.0.1:0"}, state_);
  const client::Client client({.server = "127.0.0.1:" + std::to_string(server->port())});
  v1::SampleBatch batch;
  StartBatch(model_->schema(), batch);
  for (const double y : {1, 5}) ToProto(model_->schema(), Sample{.label = {y}, .text = "a b"}, *batch.add_samples());
  const v1::TrainOnBatchResponse trained = client.TrainOnBatch(batch).value();
  EXPECT_TRUE(trained.has_loss());
  EXPECT_EQ(trained.batch().results(1).model_step(), 0);
  EXPECT_EQ(client.PredictOnBatch(batch).value().results(1).model_step(), 1);
}

TEST_F(SequenceGrpcTest, LargeRequestsShareBoundedRoomAndLeaveTheCallersThread) {
  const grpc::Slice slice(std::string(size_t{4} << 20, 'a'));
  std::atomic<bool> held = true;
  std::atomic<int> elsewhere = 0;
  {
    RequestReader reader(state_);
    const auto take = [&] {
      grpc::ByteBuffer bytes(&slice, 1);
      return reader.InTurn(bytes, [&, caller = std::this_thread::get_id()](grpc::ByteBuffer&, Lease&) {
        if (std::this_thread::get_id() == caller) return;
        held.wait(true);
        ++elsewhere;
      });
    };
    for (int i = 0; i < 128; ++i) EXPECT_TRUE(take().ok());
    EXPECT_TRUE(absl::IsResourceExhausted(take()));
    held = false;
    held.notify_all();
    while (reader.crowded()) std::this_thread::yield();
    EXPECT_TRUE(take().ok());
  }
  EXPECT_EQ(elsewhere, 129);
}

TEST_F(SequenceGrpcTest, RoomIsTakenForDecodedSamplesAndTheirResults) {
  RequestReader reader(state_);
  const auto fitting = [&](const v1::SampleBatch& batch, const Schema& schema, size_t results) {
    std::vector<Lease> leases(20'000);
    return std::ranges::count_if(
        leases, [&](Lease& lease) { return reader.LeaseDecoded(batch, schema, results, 0, lease).ok(); });
  };
  v1::SampleBatch floats, ids;
  floats.add_samples()->mutable_float_values()->Resize(32 * 300 * 2000, 0);  // 77 MB
  ids.add_samples()->mutable_tokens()->Resize(32 << 10, 1);                  // 32 KiB as sent, and 128 once decoded
  EXPECT_EQ(fitting(floats, model_->schema(), 1), 6);
  EXPECT_EQ(fitting(ids, model_->schema(), 0), (size_t{1} << 30) / ((128 << 10) + sizeof(Sample)));
  const Schema far{.inputs = {"a"}, .targets = {"a"}, .horizon = 1024};
  EXPECT_EQ(fitting({}, far, 1000), 10);
  Lease lease;
  EXPECT_THAT(reader.LeaseDecoded({}, far, 16'000, 0, lease).ToString(), HasSubstr("INVALID_ARGUMENT"));
}

TEST_F(SequenceGrpcTest, IngestIsRefusedWhileThereIsNoRoomForItsSamples) {
  RequestReader reader(state_);
  OpenStreams streams(state_, kIngest);
  const std::unique_ptr<IngestCalls> calls = IngestCalls::Create(state_, reader, streams);
  v1::IngestRequest request;
  request.mutable_batch()->add_samples()->mutable_text()->resize(100'000, 'a');
  std::vector<RequestReader::Lease> leases;
  while (reader.LeaseDecoded(request.batch(), model_->schema(), 1, 0, leases.emplace_back()).ok()) continue;

  struct Reactor : grpc::ServerUnaryReactor {
    void OnDone() override {}
  } reactor;
  grpc::ByteBuffer bytes = ToBytes(request), response;
  calls->Unary(bytes, response, reactor);
  EXPECT_THAT(MetricsText(state_), HasSubstr("\"overloaded\"} 1\n"));
}

TEST_F(GrpcTest, AWatchEndsWhenItsHandlerSaysSo) {
  std::string seen;
  const absl::Status watched = client_.Watch({}, [&](const v1::WatchResponse& response) {
    if (response.batch().results().empty()) return client_.Ingest(Request(3).batch()).ok();
    seen = response.batch().results(0).id();
    return false;
  });
  EXPECT_TRUE(watched.ok());
  EXPECT_EQ(seen, "3");
}

}  // namespace
}  // namespace tidemill
