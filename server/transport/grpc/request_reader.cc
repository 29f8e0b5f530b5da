#include "transport/grpc/request_reader.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>

#include "base/limits.h"

namespace tidemill {
namespace {

using google::protobuf::internal::WireFormatLite;

// Above the most samples of a batch, each with the most categories. A packed list is one field.
constexpr size_t kMaxFields = size_t{1} << 21;

// Parsed, an empty sample of two bytes takes about two hundred, so the fields of a huge request are counted first.
// False if there are more than `room`, or the bytes are malformed.
bool CountFields(google::protobuf::io::CodedInputStream& in, const google::protobuf::Descriptor& type, size_t& room) {
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    if (room-- == 0 || wire_type == WireFormatLite::WIRETYPE_START_GROUP) return false;
    const google::protobuf::FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (field == nullptr || field->message_type() == nullptr ||
        wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&in, tag)) return false;
      continue;
    }
    const auto limit = in.ReadLengthAndPushLimit();
    if (!CountFields(in, *field->message_type(), room)) return false;
    in.PopLimit(limit);
  }
  return true;
}

bool HasFewFields(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type) {
  grpc::ProtoBufferReader reader(&bytes);
  google::protobuf::io::CodedInputStream in(&reader);
  size_t room = kMaxFields;
  return CountFields(in, type, room);
}

// Floats become doubles, and an id of one byte takes four.
size_t DecodedBytes(const v1::SampleBatch& batch) {
  size_t bytes = 0;
  // A longer batch is about to be refused for good, and must not be told to come again.
  for (int i = 0; i < std::min<int>(batch.samples_size(), kMaxBatchSamples); ++i) {
    const v1::Sample& sample = batch.samples(i);
    bytes += sizeof(Sample) + sample.device().size() + sample.id().size() + sample.text().size() +
             sizeof(double) * (sample.values_size() + sample.float_values_size() + sample.label_values_size()) +
             sizeof(int32_t) * sample.tokens_size();
    for (const std::string& category : sample.categories()) bytes += sizeof(std::string) + category.size();
  }
  return bytes;
}

}  // namespace

RequestReader::RequestReader(ServiceState& state)
    : state_(state), takes_sequences_(std::ranges::any_of(state.models(), [](const ServedModel& served) {
        return served.model->schema().kind().sequence_network();
      })) {}

absl::StatusOr<RequestReader::Lease> RequestReader::Read(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  Lease lease;
  if (takes_sequences_ && bytes.Length() > kLargeBytes) {
    if (absl::Status room = TakeRoom(bytes.Length(), lease); !room.ok()) return state_.Refuse(std::move(room));
  }
  if (bytes.Length() > kMaxMessageBytes && !HasFewFields(bytes, *request.GetDescriptor())) {
    return state_.Refuse(RequestError::kMalformed,
                         absl::InvalidArgumentError(absl::StrCat("the request is not valid protobuf, or has more than ",
                                                                 kMaxFields, " samples and fields; split it")));
  }
  if (grpc::SerializationTraits<google::protobuf::MessageLite>::Deserialize(&bytes, &request).ok()) return lease;
  return state_.Refuse(RequestError::kMalformed,
                       absl::InvalidArgumentError("the request is not valid protobuf, or has text that is not UTF-8"));
}

absl::Status RequestReader::LeaseDecoded(const v1::SampleBatch& batch, const Schema& schema, Lease& lease) {
  if (!schema.kind().sequence_network()) return absl::OkStatus();
  lease.reset();
  const size_t bytes = DecodedBytes(batch);
  return bytes > kLargeDecodedBytes ? TakeRoom(bytes, lease) : absl::OkStatus();
}

absl::Status RequestReader::TakeRoom(size_t bytes, Lease& lease) {
  lease = Lease(leased_.get(), [leased = leased_, bytes](void*) { *leased -= bytes; });
  if (leased_->fetch_add(bytes) + bytes <= kMaxLeasedBytes) return absl::OkStatus();
  lease.reset();
  return absl::ResourceExhaustedError(absl::StrCat("large requests may take ", kMaxLeasedBytes >> 20,
                                                   " MiB together; send this one when others are answered"));
}

}  // namespace tidemill
