#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "formats/messages/decoder_session.h"
#include "formats/messages/message_decoder.h"
#include "formats/sparkplug/payload.h"
#include "tests/formats/messages/sparkplug_messages.h"
#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

const Schema kPlant{.model = "m", .inputs = {"a", "t/b"}, .categories = {"mode"}, .targets = {"a"}, .max_batch = 4};

// Hands each record to a second decoder, as a restart would.
struct Heir final : SessionRecords {
  void Put(std::string_view key, std::string_view value) override { Expect(decoder->session()->Load(key, value)); }
  void Delete(std::string_view /*key*/) override {}

  std::unique_ptr<MessageDecoder> decoder = MakeDecoder(kPlant, {.format = &kSparkplugFormat});
};

// The input is a list of protobuf fields. Each holds a payload, or a stored record, and its number says which.
void ReadSession(std::string_view input) {
  constexpr std::array kTopics = {"spBv1.0/g/NBIRTH/n", "spBv1.0/g/DBIRTH/n/d", "spBv1.0/g/DDATA/n/d",
                                  "spBv1.0/g/NDATA/o",  "spBv1.0/g/DDEATH/n/d", "spBv1.0/g/NDEATH/n"};
  Heir heir;
  const auto decoder = MakeDecoder(kPlant, {.format = &kSparkplugFormat, .rebirth = true});
  DecoderSession& session = *decoder->session();
  session.KeepIn(heir, 4096);
  WireReader reader(input);
  for (WireField field; reader.Next(field);) {
    const size_t choice = ((field.tag >> 3) - 1) % (kTopics.size() + 3);
    if (choice >= kTopics.size()) {
      session.Load("nbv"[choice - kTopics.size()] + std::string("spBv1.0/g/n\0d", 13), field.bytes);
      continue;
    }
    Reusable<Sample> samples;
    decoder->Decode({.name = kTopics[choice]}, field.bytes, samples);
    Expect(samples.size() <= kPlant.max_batch);
    for (const Sample& sample : samples) {
      Expect(IsUtf8(sample.device) && IsUtf8(sample.problem) && std::ranges::all_of(sample.categories, IsUtf8));
      Expect(!sample.problem.empty() || (sample.values.size() == 2 && sample.categories.size() == 1));
    }
    session.TakeRequest(kDay);
    sparkplug::NumericMetrics(field.bytes).IgnoreError();
  }
}

std::string WholeSession() {
  using namespace spb;
  const std::string birth = Packet(1000, 1,
                                   {Named("a") + Alias(1) + Type(1) + Int(255), Named("mode") + Text("on"),
                                    Named("t") + Alias(2) + Members({Named("b") + Type(9) + Float(1)})});
  const std::string data = Packet(3000, 2,
                                  {Alias(1) + At(2000) + Historical() + Int(3), Alias(1) + Quality(0),
                                   Alias(2) + At(2500) + Members({Named("b") + Null()})});
  // An empty payload, deflated.
  const std::string packed = WireBytes(4, "SPBV1.0_COMPRESSED") + WireBytes(5, {"\x78\x9c\x03\0\0\0\0\x01", 8});
  return WireBytes(1, Packet(1000, 0, {BdSeq(0)})) + WireBytes(2, birth) + WireBytes(3, data) + WireBytes(4, packed) +
         WireBytes(5, Packet(4000, 3)) + WireBytes(6, Metrics({BdSeq(0)})) + WireBytes(8, {"\3\0\0\0\0", 5});
}

}  // namespace

std::vector<Target> SparkplugTargets() { return {{"sparkplug", ReadSession, {WholeSession()}}}; }

}  // namespace tidemill::fuzz
