#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <thread>

#include "app/remote/bottleneck.h"
#include "app/remote/remote.h"
#include "base/status.h"
#include "formats/proto/protobuf.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

std::array<double, kStageNames.size()> ByStage(const v1::StageSeconds& s) {
  return {s.wait(),    s.decode(),  s.staging(),   s.copy(),    s.launch(),
          s.compute(), s.scoring(), s.rehearsal(), s.publish(), s.checkpoint()};
}

double Count(const v1::Histogram& histogram) {
  return std::accumulate(histogram.counts().begin(), histogram.counts().end(), 0.0);
}

Profile Difference(const v1::GetStatusResponse& first, const v1::GetStatusResponse& second, int model) {
  const v1::ModelStatus &before = first.models(model), &after = second.models(model);
  const double seconds = second.uptime_seconds() - first.uptime_seconds();
  const auto rate = [&](double from, double to) { return (to - from) / seconds; };
  const double batches = Count(after.batch_size()) - Count(before.batch_size());
  Profile profile{.samples_per_second = rate(Count(before.latency_seconds()), Count(after.latency_seconds())),
                  .steps_per_second = rate(before.steps(), after.steps()),
                  .shed_per_second = rate(before.steps_shed(), after.steps_shed()),
                  .dropped_per_second = rate(first.broker().outbox_dropped(), second.broker().outbox_dropped()),
                  .batch_size = batches > 0 ? (after.batch_size().sum() - before.batch_size().sum()) / batches : 0,
                  .gpu = after.backend().starts_with("cuda"),
                  .sequences = FromProto(after.schema()).kind().sequence_network()};
  std::ranges::transform(ByStage(before.stage_seconds()), ByStage(after.stage_seconds()), profile.shares.begin(), rate);
  if (const double busy = 1 - profile.share(Stage::kWait); profile.samples_per_second > 0 && busy > 0) {
    profile.serial_share = std::clamp(1 - rate(before.parallel_seconds(), after.parallel_seconds()) / busy, 0.0, 1.0);
  }
  return profile;
}

std::string ProfileReport(const v1::ModelStatus& model, const Profile& profile) {
  std::string text =
      fmt::format("{} on {}: {} samples/s in batches of {:.1f}; {} steps/s, {} shed/s\n", Shown(model.name()),
                  model.backend(), Grouped(profile.samples_per_second), profile.batch_size,
                  Grouped(profile.steps_per_second), Grouped(profile.shed_per_second));
  const auto row = [&](Stage stage) {
    const double share = profile.share(stage);
    text += fmt::format("  {:<10} {:5.1f}%", kStageNames[static_cast<size_t>(stage)], 100 * share);
    if (profile.samples_per_second > 0)
      text += fmt::format("  {:8.2f} us a sample", 1e6 * share / profile.samples_per_second);
    text += "\n";
  };
  text += "The worker's time:\n";
  std::ranges::for_each(std::array{Stage::kWait, Stage::kStaging, Stage::kCopy, Stage::kLaunch, Stage::kCompute,
                                   Stage::kScoring, Stage::kRehearsal, Stage::kCheckpoint},
                        row);
  if (!std::isnan(profile.serial_share)) {
    text += fmt::format("Of its work, {:.1f}% is serial, and the rest can be spread over {} thread{}.\n",
                        100 * profile.serial_share, model.threads(), model.threads() == 1 ? "" : "s");
  }
  text += "Beside it, of one core:\n";
  std::ranges::for_each(std::array{Stage::kDecode, Stage::kPublish}, row);
  const Bottleneck bottleneck = FindBottleneck(profile);
  return text + fmt::format("Bottleneck: {}. {}\n", bottleneck.name, bottleneck.advice);
}

std::string ProfileJson(const v1::ModelStatus& model, const Profile& profile) {
  std::string line = "{";
  const auto text = [&](const char* key, const std::string& value) {
    AppendJsonKey(key, line);
    AppendJsonString(value, line);
  };
  const auto number = [&](const char* key, double value) {
    AppendJsonKey(key, line);
    AppendJsonNumber(value, line);
  };
  const Bottleneck bottleneck = FindBottleneck(profile);
  text("model", model.name());
  text("bottleneck", bottleneck.name);
  text("advice", bottleneck.advice);
  number("samples_per_second", profile.samples_per_second);
  number("steps_per_second", profile.steps_per_second);
  number("shed_per_second", profile.shed_per_second);
  number("batch_size", profile.batch_size);
  number("threads", model.threads());
  number("serial_share", profile.serial_share);
  AppendJsonKey("shares", line);
  line += '{';
  for (size_t i = 0; i < kStageNames.size(); ++i) number(kStageNames[i], profile.shares[i]);
  return line + "}}\n";
}

}  // namespace

absl::Status RunProfile(const ProfileArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args, Remote::Scope::kAllModels));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::GetStatusResponse first, remote.client->GetStatus(remote.model));
  std::this_thread::sleep_for(std::chrono::duration<double>(args.seconds));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::GetStatusResponse second, remote.client->GetStatus(remote.model));
  if (second.uptime_seconds() < first.uptime_seconds() + 0.99 * args.seconds ||
      second.models_size() != first.models_size()) {
    return absl::AbortedError("the service restarted meanwhile; try again");
  }
  for (int i = 0; i < second.models_size(); ++i) {
    const Profile profile = Difference(first, second, i);
    TIDEMILL_RETURN_IF_ERROR(Print(args.json ? ProfileJson(second.models(i), profile)
                                             : (i > 0 ? "\n" : "") + ProfileReport(second.models(i), profile)));
  }
  return absl::OkStatus();
}

}  // namespace tidemill
