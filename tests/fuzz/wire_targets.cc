#include "formats/proto/ingest_wire.h"
#include "formats/proto/protobuf.h"
#include "tests/fuzz/targets.h"
#include "transport/mqtt/wire/packets.h"

namespace tidemill::fuzz {
namespace {

const Schema kPlainFleet{.model = "m", .inputs = {"a", "b"}, .targets = {"a"}};

void ReadPackets(std::string_view input) {
  for (const bool five : {false, true}) {
    std::string_view rest = input;
    for (mqtt::Packet packet; mqtt::TakePacket(rest, five, packet).value_or(false);)
      Expect(packet.topic.size() + packet.payload.size() + rest.size() < input.size());
  }
}

void ReadPlainRequest(std::string_view input) {
  Reusable<Sample> samples;
  const std::optional<PlainRequest> request = PlainRequest::Scan(input);
  if (request && request->Read(kPlainFleet, "default", samples)) Expect(samples.size() == request->size());
}

}  // namespace

std::vector<Target> WireTargets() {
  std::string packets("\x20\x06\1\0\3\x21\0\x14", 8);
  mqtt::AppendPublish({"t/a", "payload", 7}, /*five=*/true, packets);
  mqtt::AppendAcknowledgement(mqtt::PacketType::kPuback, 7, packets);
  v1::IngestRequest request;
  StartBatch(kPlainFleet, *request.mutable_batch());
  ToProto(kPlainFleet, Sample{.device = "d", .id = "1", .time = 2, .values = {3, 4}},
          *request.mutable_batch()->add_samples());
  return {{"mqtt", ReadPackets, {packets}}, {"plain-request", ReadPlainRequest, {request.SerializeAsString()}}};
}

}  // namespace tidemill::fuzz
