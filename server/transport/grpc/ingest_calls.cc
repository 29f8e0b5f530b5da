#include <algorithm>
#include <cstring>
#include <deque>

#include "base/limits.h"
#include "base/status.h"
#include "formats/proto/ingest_wire.h"
#include "formats/proto/wire.h"
#include "transport/grpc/calls.h"
#include "transport/routing/command_pool.h"

namespace tidemill {
namespace {

// A stream reads no further while its unanswered requests and unwritten responses take about this much.
constexpr size_t kMaxHeldBytes = size_t{16} << 20;
// Of a parsed request, beyond what its count of samples bounds.
constexpr size_t kMostKeptBytes = size_t{64} << 10;

class IngestCommand;
using Pool = CommandPool<IngestCommand>;

// Whoever waits for a command.
class Caller {
 public:
  virtual ~Caller() = default;
  virtual void OnQueued() {}
  virtual void OnAnswer(uint64_t ticket, grpc::ByteBuffer& response, const absl::Status& status) = 0;
};

// One request, from its bytes to those of its response. Unary and streamed messages are alike on the wire.
class IngestCommand final : public Command {
 public:
  // After an error, `model` is still set if the samples can be counted as that model's. Unavailable while a reload
  // is changing the model.
  absl::Status Decode(grpc::ByteBuffer& bytes, Lease& room, ServiceState& state, RequestReader& reader,
                      bool waits = false) {
    const Nanos start = SteadyTime();
    model = nullptr;
    held_.reset();
    status = absl::OkStatus();
    samples.Clear();
    response_.mutable_batch()->clear_results();
    response_.clear_error();
    const size_t length = bytes.Length();
    cost = 1024 + 4 * length;
    absl::Status read =
        ReadIfPlain(bytes, room, state, reader) ? absl::OkStatus() : Read(bytes, room, state, reader, waits);
    const Nanos now = WallTime();
    for (Sample& sample : samples) sample.arrival = now;
    if (model != nullptr) lease_ = room;
    // The parsed form is kept for its memory to be used again, but only as far as a count of samples bounds it.
    const size_t counted = model == nullptr ? 0 : FixedFootprint(model->schema()) * samples.size();
    if (length > std::min(RequestReader::kLargeBytes, kMostKeptBytes + counted))
      v1::IngestStreamRequest().Swap(&request_);
    if (!read.ok()) response_.set_error(WireText(Message(read)));
    decode_time = SteadyTime() - start;
    return read;
  }

  // The response to a request that reaches no model.
  grpc::ByteBuffer Refusal() const { return ToBytes(response_); }

  void OnQueued() override { caller->OnQueued(); }

  void OnDone() override {
    grpc::ByteBuffer bytes = status.ok() ? Answer() : Refusal();
    // The pool is given this command back first: once the last caller has its answer, the server may be gone.
    Caller& waiting = *caller;
    const uint64_t number = ticket;
    const absl::Status outcome = status;
    size_t kept = cost + Footprint(model->schema(), samples.size());  // as results, and in the response
    for (const Result& result : results) kept += 2 * sizeof(NextToken) * result.next_tokens.size();
    lease_.reset();
    held_.reset();
    pool->Return(std::unique_ptr<IngestCommand>(this), kept);
    waiting.OnAnswer(number, bytes, outcome);
  }

  Model* model = nullptr;
  size_t cost = 0;  // in bytes, roughly
  size_t footprint = 0;
  Pool* pool = nullptr;
  Caller* caller = nullptr;
  uint64_t ticket = 0;

 private:
  grpc::ByteBuffer Answer() {
    if (described_.lock() != held_) {
      v1::ResultBatch batch;
      ToProto(model->schema(), *batch.mutable_schema());
      description_ = batch.SerializeAsString();
      described_ = held_;
    }
    wire_ = description_;
    AppendWireResults(model->schema(), {results.begin(), results.end()}, wire_);
    using Response = v1::IngestStreamResponse;
    const std::string head =
        WireVarint(WireField::Tag(Response::kBatchFieldNumber, WireField::kBytes)) + WireVarint(wire_.size());
    if (!response_.error().empty()) wire_ += WireBytes(Response::kErrorFieldNumber, response_.error());
    grpc::Slice slice(head.size() + wire_.size());  // NOLINT(misc-const-correctness): its bytes are written
    std::memcpy(std::ranges::copy(head, const_cast<uint8_t*>(slice.begin())).out, wire_.data(), wire_.size());
    return {&slice, 1};
  }

  // If this is false, Read does it all again, and says what is wrong.
  bool ReadIfPlain(grpc::ByteBuffer& bytes, Lease& room, ServiceState& state, RequestReader& reader) {
    if (bytes.Length() > RequestReader::kLargeBytes) return false;
    grpc::Slice whole;
    if (!bytes.TrySingleSlice(&whole).ok() && !bytes.DumpToSingleSlice(&whole).ok()) return false;
    const auto request = PlainRequest::Scan({reinterpret_cast<const char*>(whole.begin()), whole.size()});
    if (!request) return false;
    absl::StatusOr<HeldModel> found = state.model_set().Find(std::string(request->model()));
    if (!found.ok()) return false;
    const Schema& schema = (*found)->model->schema();
    if (!CheckBatchSize(schema, request->size()).ok() ||
        !reader.LeasePlain(whole.size(), schema, request->size(), room).ok() ||
        !request->Read(schema, "default", samples)) {
      samples.Clear();
      return false;
    }
    bytes.Clear();
    held_ = *std::move(found);
    model = held_->model;
    cost += FixedFootprint(schema) * samples.size();
    return true;
  }

  absl::Status Read(grpc::ByteBuffer& bytes, Lease& room, ServiceState& state, RequestReader& reader, bool waits) {
    const absl::Status parsed = reader.Read(bytes, request_, room, waits);
    const v1::SampleBatch& batch = request_.batch();
    cost += sizeof(v1::Sample) * batch.samples_size();
    TIDEMILL_RETURN_IF_ERROR(parsed);
    absl::StatusOr<HeldModel> found = state.Find(batch.model());
    if (!found.ok()) {
      if (!absl::IsUnavailable(found.status()) && batch.samples_size() <= kMaxBatchSamples)
        RejectEach(batch, found.status());
      return found.status();
    }
    const Schema& schema = (*found)->model->schema();
    if (absl::Status fits = CheckBatchSize(schema, batch.samples_size()); !fits.ok()) return state.Refuse(fits);
    if (absl::Status taken = reader.LeaseDecoded(batch, schema, batch.samples_size(), 0, room); !taken.ok())
      return reader.Refuse(taken, waits);
    held_ = *std::move(found);
    model = held_->model;
    cost += FixedFootprint(schema) * batch.samples_size();
    const absl::Status read = ReadSamples(batch, schema, "default", samples);
    return read.ok() ? read : state.Refuse(read);
  }

  void RejectEach(const v1::SampleBatch& batch, const absl::Status& why) {
    const std::string reason = WireText(Message(why));
    cost += (sizeof(v1::Result) + 2 * reason.size()) * batch.samples_size();
    for (const v1::Sample& sample : batch.samples()) {
      v1::Result& result = *response_.mutable_batch()->add_results();
      result.set_device(sample.device());
      result.set_id(sample.id());
      result.set_outcome(v1::OUTCOME_REJECTED);
      result.set_reason(reason);
    }
  }

  v1::IngestStreamRequest request_;
  Lease lease_;
  v1::IngestStreamResponse response_;  // without the model's results
  std::string description_, wire_;     // a ResultBatch with its schema alone, and whole
  HeldModel held_;
  std::weak_ptr<const ServedModel> described_;  // whose schema `description_` holds
};

// Hands `command` to its model. If the model refuses it, `caller` gets the error as its answer.
Admission Submit(std::unique_ptr<IngestCommand> command, Pool& pool, Caller& caller, uint64_t ticket) {
  IngestCommand& sent = *command.release();  // until OnDone
  sent.pool = &pool;
  sent.caller = &caller;
  sent.ticket = ticket;
  const absl::StatusOr<Admission> admission = sent.model->Submit(sent);
  if (admission.ok()) return *admission;
  sent.status = admission.status();
  sent.OnDone();
  return Admission::kQueued;
}

class UnaryCall final : public Caller {
 public:
  UnaryCall(ServiceState& state, grpc::ByteBuffer& response, grpc::ServerUnaryReactor& reactor)
      : state_(state), response_(response), reactor_(reactor) {}

  void OnAnswer(uint64_t, grpc::ByteBuffer& response, const absl::Status& status) override {
    const std::unique_ptr<UnaryCall> self(this);
    response_.Swap(&response);
    reactor_.Finish(status.ok() ? grpc::Status::OK : ToGrpc(state_.Refuse(status)));
  }

 private:
  ServiceState& state_;
  grpc::ByteBuffer& response_;
  grpc::ServerUnaryReactor& reactor_;
};

// It finishes only when every command that it submitted is done, so none outlives it.
class IngestStream final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                           public Caller,
                           public OpenStreams::Stream {
 public:
  IngestStream(ServiceState& state, RequestReader& reader, Pool& pool, OpenStreams& streams,
               std::string_view authorization)
      : state_(state), reader_(reader), pool_(pool), streams_(streams) {
    streams_.Add(*this, authorization);
    const std::lock_guard lock(mutex_);
    Advance();
  }

  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    if (!ok) return Close(absl::OkStatus());
    if (closing_) return;
    grpc::ByteBuffer request;
    request.Swap(&request_);
    ++taking_;
    lock.unlock();

    TakeInTurn(request);
  }

  void OnQueued() override {
    const std::lock_guard lock(mutex_);
    reading_ = false;
    Advance();
  }

  void OnAnswer(uint64_t ticket, grpc::ByteBuffer& response, const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    Slot& slot = slots_[ticket - first_ticket_];
    slot.response.Swap(&response);
    slot.answered = true;
    slot.failed = !status.ok();
    if (slot.failed) return Close(state_.Refuse(status));
    Advance();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    broken_ |= !ok;
    PopSlot();
    Advance();
  }

  void OnCancel() override {
    const std::lock_guard lock(mutex_);
    broken_ = true;
    Advance();
  }

  void Stop(const absl::Status& why) override {
    const std::lock_guard lock(mutex_);
    if (!closing_) Close(why);
  }

  void OnDone() override {
    streams_.Remove(*this);
    // The thread that called Finish may still hold the lock.
    mutex_.lock();
    mutex_.unlock();
    delete this;
  }

 private:
  struct Slot {
    size_t cost = 0;
    bool answered = false;
    bool failed = false;  // it has no response, and later ones would seem to be its own
    grpc::ByteBuffer response;
    Lease lease;
  };

  enum class Taken { kQueued, kNotQueued, kNoRoom, kReloading };

  // Ends the caller's count in `taking_`, at once or when there has been room for the request.
  void TakeInTurn(grpc::ByteBuffer& request) {
    const auto take = [this](grpc::ByteBuffer& bytes, Lease& lease) {
      const grpc::ByteBuffer kept = bytes;  // which shares them
      const Taken taken = Take(bytes, std::move(lease));
      if (taken == Taken::kReloading) return state_.WhenSettled(Retry(kept));
      taken == Taken::kNoRoom ? AwaitRoom(kept) : EndTaking(taken == Taken::kQueued, absl::OkStatus());
    };
    const absl::Status turn = reader_.InTurn(request, take, /*waits=*/true);
    if (!turn.ok()) absl::IsResourceExhausted(turn) ? AwaitRoom(request) : EndTaking(false, turn);
  }

  void AwaitRoom(const grpc::ByteBuffer& request) { reader_.AfterAPause(Retry(request)); }

  std::function<void()> Retry(const grpc::ByteBuffer& request) {
    return [this, again = request]() mutable {
      std::unique_lock lock(mutex_);
      const bool closing = closing_;
      lock.unlock();
      closing ? EndTaking(false, absl::OkStatus()) : TakeInTurn(again);
    };
  }

  void EndTaking(bool queued, const absl::Status& failure) {
    const std::lock_guard lock(mutex_);
    if (queued) reading_ = false;
    --taking_;
    failure.ok() ? Advance() : Close(failure);
  }

  // kNotQueued if its sender must wait for OnQueued, or the stream is closing.
  Taken Take(grpc::ByteBuffer& request, Lease lease) {
    std::unique_ptr<IngestCommand> command = pool_.Take();
    // The response carries any other error.
    const absl::Status read = command->Decode(request, lease, state_, reader_, /*waits=*/true);
    if (absl::IsResourceExhausted(read)) return Taken::kNoRoom;
    if (absl::IsUnavailable(read)) return Taken::kReloading;
    const size_t cost = command->cost;

    std::unique_lock lock(mutex_);
    if (closing_) return Taken::kNotQueued;
    const uint64_t ticket = first_ticket_ + slots_.size();
    slots_.push_back({.cost = cost, .lease = std::move(lease)});
    held_bytes_ += cost;
    lock.unlock();

    if (command->model != nullptr)
      return Submit(std::move(command), pool_, *this, ticket) == Admission::kWaiting ? Taken::kNotQueued
                                                                                     : Taken::kQueued;
    grpc::ByteBuffer refusal = command->Refusal();
    pool_.Return(std::move(command), cost);
    OnAnswer(ticket, refusal, absl::OkStatus());
    return Taken::kQueued;
  }

  void Close(const absl::Status& why) {
    closing_ = true;
    ending_.Update(why);
    Advance();
  }

  void PopSlot() {
    held_bytes_ -= slots_.front().cost;
    slots_.pop_front();
    ++first_ticket_;
  }

  // Starts whatever may start. gRPC runs no reaction of a stream from within these calls, so the lock may be held.
  void Advance() {
    if (finished_) return;
    while (!writing_ && !slots_.empty() && slots_.front().answered) {
      broken_ |= slots_.front().failed;
      if (broken_) {
        PopSlot();
      } else {
        writing_ = true;
        // Responses that are ready together leave in one system call. Not the first: it carries the headers, and its
        // write would not end until something else on the connection had them sent.
        grpc::WriteOptions options;
        if (first_ticket_ > 0 && slots_.size() > 1 && slots_[1].answered) options.set_buffer_hint();
        StartWrite(&slots_.front().response, options);
      }
    }
    closing_ |= broken_;
    if (closing_ && slots_.empty() && taking_ == 0) {
      finished_ = true;
      Finish(ToGrpc(ending_));
    } else if (!closing_ && !reading_ && held_bytes_ < kMaxHeldBytes && (slots_.empty() || !reader_.crowded())) {
      reading_ = true;
      StartRead(&request_);
    }
  }

  ServiceState& state_;
  RequestReader& reader_;
  Pool& pool_;
  OpenStreams& streams_;

  std::mutex mutex_;
  grpc::ByteBuffer request_;
  std::deque<Slot> slots_;  // in the order of the requests, which may be for different models
  uint64_t first_ticket_ = 0;
  size_t held_bytes_ = 0;
  int taking_ = 0;        // requests in Take, which may run outside a reaction and so must keep it from finishing
  bool reading_ = false;  // from StartRead until that request is in its model's queue
  bool writing_ = false;
  bool closing_ = false;  // no more requests are taken
  bool broken_ = false;   // no more responses are written
  bool finished_ = false;
  absl::Status ending_;
};

class PooledIngestCalls final : public IngestCalls {
 public:
  PooledIngestCalls(ServiceState& state, RequestReader& reader, OpenStreams& streams)
      : state_(state), reader_(reader), streams_(streams), pool_(state.limits().idle_bytes) {}

  void Unary(const grpc::ByteBuffer& request, grpc::ByteBuffer& response, grpc::ServerUnaryReactor& reactor) override {
    grpc::ByteBuffer received = TakeBytes(request);
    const absl::Status taken =
        reader_.InTurn(received, [this, &response, &reactor](grpc::ByteBuffer& bytes, Lease& lease) {
          TakeUnary(bytes, lease, response, reactor);
        });
    if (!taken.ok()) reactor.Finish(ToGrpc(taken));
  }

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* OpenStream(std::string_view authorization) override {
    return new IngestStream(state_, reader_, pool_, streams_, authorization);
  }

 private:
  void TakeUnary(grpc::ByteBuffer& bytes, Lease& lease, grpc::ByteBuffer& response, grpc::ServerUnaryReactor& reactor) {
    grpc::ByteBuffer kept = bytes;  // which shares them
    std::unique_ptr<IngestCommand> command = pool_.Take();
    const absl::Status read = command->Decode(bytes, lease, state_, reader_);
    if (absl::IsUnavailable(read)) {  // its lease bounds how many can wait
      return state_.WhenSettled(
          [this, kept, lease, &response, &reactor]() mutable { TakeUnary(kept, lease, response, reactor); });
    }
    kept.Clear();
    lease.reset();
    if (!read.ok()) return reactor.Finish(ToGrpc(read));
    Submit(std::move(command), pool_, *new UnaryCall(state_, response, reactor), 0);
  }

  ServiceState& state_;
  RequestReader& reader_;
  OpenStreams& streams_;
  Pool pool_;
};

}  // namespace

std::unique_ptr<IngestCalls> IngestCalls::Create(ServiceState& state, RequestReader& reader, OpenStreams& streams) {
  return std::make_unique<PooledIngestCalls>(state, reader, streams);
}

}  // namespace tidemill
