#include "transport/grpc/request_reader.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/limits.h"
#include "transport/routing/command_pool.h"

namespace tidemill {
namespace {

using google::protobuf::internal::WireFormatLite;

// Fields are above the most samples of a batch, each with the most categories; a packed list is one. Rows are well
// above the most of any list, so that one which is a little too long is told its own limit.
constexpr size_t kMaxFields = size_t{1} << 21, kMaxRows = 4 * kMaxBatchSamples;
// Parsed, and then read as a sample or a label.
constexpr size_t kRowBytes = 400, kFieldBytes = 64;
// A request is not looked into if, were it all empty rows of two bytes, it would take this share of the room.
constexpr size_t kUncountedShare = 16;

struct Contents {
  size_t fields = 0, rows = 0;
};

// False if there are too many, or the bytes are malformed.
bool CountFields(google::protobuf::io::CodedInputStream& in, const google::protobuf::Descriptor& type,
                 Contents& contents) {
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    if (++contents.fields > kMaxFields || wire_type == WireFormatLite::WIRETYPE_START_GROUP) return false;
    const google::protobuf::FieldDescriptor* field =
        wire_type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED
            ? type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag))
            : nullptr;
    if (field == nullptr || field->message_type() == nullptr) {
      if (!WireFormatLite::SkipField(&in, tag)) return false;
      continue;
    }
    const auto limit = in.ReadLengthAndPushLimit();
    if (++contents.rows > kMaxRows || !CountFields(in, *field->message_type(), contents)) return false;
    in.PopLimit(limit);
  }
  return true;
}

bool CountFields(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type, Contents& contents) {
  grpc::ProtoBufferReader reader(&bytes);
  google::protobuf::io::CodedInputStream in(&reader);
  return CountFields(in, type, contents);
}

size_t MostRequestBytes(const ServiceState& state) {
  const bool sequences = std::ranges::any_of(
      state.models(), [](const HeldModel& served) { return served->model->schema().kind().sequence_network(); });
  return std::min(state.limits().request_bytes, sequences ? SIZE_MAX : kMaxMessageBytes);
}

// Floats become doubles, and an id of one byte takes four.
size_t DecodedBytes(const v1::SampleBatch& batch) {
  size_t bytes = 0;
  for (const v1::Sample& sample : batch.samples()) {
    bytes += sizeof(Sample) + sample.device().size() + sample.id().size() + sample.text().size() +
             sizeof(double) * (sample.values_size() + sample.float_values_size() + sample.label_values_size()) +
             sizeof(int32_t) * sample.tokens_size();
    for (const std::string& category : sample.categories()) bytes += sizeof(std::string) + category.size();
  }
  return bytes;
}

}  // namespace

RequestReader::RequestReader(ServiceState& state) : state_(state), most_bytes_(MostRequestBytes(state)) {}

absl::Status RequestReader::Read(grpc::ByteBuffer& bytes, google::protobuf::Message& request, Lease& lease,
                                 bool waits) {
  const size_t length = bytes.Length();
  Contents contents{.rows = length / 32};  // a guess
  if (length / 2 * kRowBytes > state_.limits().unanswered_bytes / kUncountedShare) {
    contents = {};
    if (!CountFields(bytes, *request.GetDescriptor(), contents)) {
      return state_.Refuse(
          RequestError::kMalformed,
          absl::InvalidArgumentError(absl::StrCat("the request is not valid protobuf, or has more than ", kMaxRows,
                                                  " samples, or ", kMaxFields, " samples and fields; split it")));
    }
  }
  const size_t parsed = 2 * length + kRowBytes * contents.rows + kFieldBytes * contents.fields;
  if (absl::Status room = state_.room().Resize(lease, parsed); !room.ok()) return Refuse(std::move(room), waits);
  if (grpc::SerializationTraits<google::protobuf::MessageLite>::Deserialize(&bytes, &request).ok())
    return absl::OkStatus();
  return state_.Refuse(RequestError::kMalformed,
                       absl::InvalidArgumentError("the request is not valid protobuf, or has text that is not UTF-8"));
}

void RequestReader::AfterAPause(std::function<void()> retry) {
  // Counted from now, so that those who wait share one pause.
  lane_.Add(
      [this, leased = state_.room().leased(), until = SteadyTime() + 20 * kMillisecond, retry = std::move(retry)] {
        while (leased > 0 && state_.room().leased() >= leased && SteadyTime() < until)
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        retry();
      });
}

absl::Status RequestReader::LeaseDecoded(const v1::SampleBatch& batch, const Schema& schema, size_t results,
                                         size_t top_k, Lease& lease) {
  const size_t result = FixedFootprint(schema) + TokensFootprint(top_k);
  return state_.room().Resize(lease, DecodedBytes(batch) + kCopiesOfAnAnswer * results * result);
}

absl::Status RequestReader::LeasePlain(size_t length, const Schema& schema, size_t samples, Lease& lease) {
  return state_.room().Resize(lease, length + samples * (sizeof(Sample) + kCopiesOfAnAnswer * FixedFootprint(schema)));
}

}  // namespace tidemill
