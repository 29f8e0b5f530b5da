#include "app/remote/bottleneck.h"

#include <algorithm>

namespace tidemill {
namespace {

// A thread that is busier than this has no room for a burst.
constexpr double kBusy = 0.8;
// Below this, what each batch costs outweighs what its samples do.
constexpr double kSmallBatch = 16;

std::string WorkerAdvice(const Profile& profile, Stage stage) {
  if (stage == Stage::kCompute) {
    return std::string("The network fills the worker's time. Lower `hidden` or `layers` under [network]") +
           (profile.shed_per_second > 0 ? "" : " or `rehearsal` under [training]") +
           ", or spread the devices over two models." +
           (profile.gpu ? "" : " `tidemill bench` tells whether a GPU would be faster.");
  }
  if (stage == Stage::kCheckpoint) return "Checkpoints take the most. Raise `checkpoint_interval` under [server].";
  if (profile.batch_size < kSmallBatch) {
    return "Batches are small, so their fixed cost dominates. Raise `max_delay` under [batch].";
  }
  if (profile.sequences && (stage == Stage::kScoring || stage == Stage::kStaging)) {
    return "Preparing sequences and scoring them takes the most. Send shorter ones, lower `top_k` if it is set, or "
           "spread the devices over two models.";
  }
  if (stage == Stage::kScoring) {
    return "Blend, intervals and scores take the most. Set `blend = false`, or lower `horizon` or name fewer "
           "`targets`.";
  }
  if (stage == Stage::kStaging) {
    return "Preparing samples and windows takes the most. Name fewer `inputs`, lower `horizon`, or "
           "spread the devices over two models.";
  }
  return "The GPU waits for launches and copies. Raise `max_size` under [batch] and `windows_per_step` under "
         "[training], or set `backend = \"cpu\"`.";
}

}  // namespace

Bottleneck FindBottleneck(const Profile& profile) {
  if (profile.samples_per_second == 0) {
    return {"input", "No samples arrived. Check the senders, and `topic` under [source]."};
  }
  if (profile.dropped_per_second > 0) {
    return {"broker",
            "Results are dropped because the broker takes them too slowly. Set `qos = 0` under [output], "
            "or for bursts raise `max_outbox` under [mqtt]."};
  }
  if (profile.share(Stage::kPublish) > kBusy) {
    return {"publish",
            std::string("Encoding results takes a whole core. ") +
                (profile.sequences ? "Lower `top_k` if it is set" : "Lower `horizon`, name fewer `targets`") +
                ", close Watch "
                "clients, or take results over gRPC in larger batches."};
  }
  // Rehearsal gives way to samples, so its time is spare.
  if (1 - profile.share(Stage::kWait) - profile.share(Stage::kRehearsal) > kBusy) {
    const Stage stage = std::ranges::max(
        {Stage::kCompute, Stage::kStaging, Stage::kScoring, Stage::kCopy, Stage::kLaunch, Stage::kCheckpoint}, {},
        [&](Stage each) { return profile.share(each); });
    return {kStageNames[static_cast<size_t>(stage)], WorkerAdvice(profile, stage)};
  }
  if (profile.share(Stage::kDecode) > kBusy) {
    return {"decode",
            "Reading messages takes a whole core. Set `format = \"protobuf\"` under [source], or send "
            "batches over gRPC."};
  }
  return {"input",
          "The model keeps up and waits for samples. For more throughput send larger batches, with more in "
          "flight; for less latency lower `max_delay` under [batch]."};
}

}  // namespace tidemill
