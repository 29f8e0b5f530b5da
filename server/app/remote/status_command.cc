#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "app/remote/remote.h"
#include "base/forecast_parts.h"
#include "base/log.h"
#include "base/memory_limit.h"
#include "base/status.h"
#include "formats/proto/protobuf.h"
#include "formats/proto/skill_message.h"
#include "formats/results/skill_text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

std::string Figure(bool known, double value) { return known ? fmt::format("{:.3f}", value) : "-"; }

ModelKind KindOf(const v1::ModelStatus& model) { return FromProto(model.schema()).kind(); }

std::string Row(std::string_view name, const std::string& text) { return fmt::format("  {:<10} {}\n", name, text); }

LearnerStats SkillOf(const v1::ModelStatus& model) {
  LearnerStats stats{.devices = model.devices()};
  ReadSkill(model, stats);
  return stats;
}

std::string SkillRows(const v1::ModelStatus& model) {
  const LearnerStats stats = SkillOf(model);
  const v1::Skill &recent = model.recent().skill(), &lifetime = model.lifetime().skill();
  std::string text;
  if (recent.has_mae_ratio() || lifetime.has_mae_ratio()) {
    text += Row("MAE", fmt::format("lately {}; overall {}", MaeRatioText(stats.recent.skill),
                                   MaeRatioText(stats.lifetime.skill)));
    text += Row("quantiles", fmt::format("loss {} of the best baseline's lately, {} overall",
                                         Figure(recent.has_quantile_loss_ratio(), recent.quantile_loss_ratio()),
                                         Figure(lifetime.has_quantile_loss_ratio(), lifetime.quantile_loss_ratio())));
  }
  text += SkillTables(FromProto(model.schema()), stats.recent, stats.worst_devices, "    ");
  const std::string seasons = SeasonsText(stats);
  return seasons.empty() ? text : text + Row("memory", "seasons: " + seasons);
}

std::string ScoreRows(const v1::ModelStatus& model) {
  const v1::Scores &recent = model.recent(), &lifetime = model.lifetime();
  std::string text =
      Row("error", fmt::format("{} of the {}'s lately, {} overall; loss {}",
                               Figure(recent.has_error_ratio(), recent.error_ratio()), KindOf(model).baseline,
                               Figure(lifetime.has_error_ratio(), lifetime.error_ratio()),
                               Figure(recent.has_loss(), recent.loss())));
  auto parts = model.parts();
  // An older service sends only these.
  parts["lstm"] = model.lstm();
  parts["ridge"] = model.ridge();
  for (const ForecastPartInfo& info : kForecastParts) {
    const auto found = parts.find(info.name);
    if (found == parts.end() || !found->second.has_error_ratio()) continue;
    const v1::BlendPart& part = found->second;
    text += Row(info.name,
                fmt::format("error {:.3f}, weight {}", part.error_ratio(), Figure(part.has_weight(), part.weight())));
  }
  if (recent.has_coverage()) text += Row("intervals", fmt::format("held {:.1f}% of values", 100 * recent.coverage()));
  if (recent.has_accuracy()) {
    text += Row("accuracy", fmt::format("{:.3f}, against {:.3f}", recent.accuracy(), recent.baseline_accuracy()));
  }
  for (const v1::ColumnScore& column : recent.columns()) {
    if (!column.has_rmse()) continue;
    text += Row("rmse",
                fmt::format("{}: {:.4g}, against {:.4g}", Shown(column.name()), column.rmse(), column.baseline_rmse()));
  }
  for (const v1::ClassScore& score : recent.classes()) {
    text += Row("class", fmt::format("{}: precision {}, recall {}", Shown(score.name()),
                                     Figure(score.has_precision(), score.precision()),
                                     Figure(score.has_recall(), score.recall())));
  }
  return text;
}

std::string StorageRows(const v1::StorageStatus& storage) {
  std::string text, saved = "no checkpoint yet";
  if (!storage.refusal().empty()) text += Row("REFUSING", storage.refusal());
  if (storage.journal_lost() > 0) text += Row("LOST", Grouped(storage.journal_lost()) + " messages that were stored");
  if (storage.has_checkpoint_time_unix_nano()) {
    saved = "checkpoint of ";
    AppendTime(storage.checkpoint_time_unix_nano() / kSecond * kSecond, saved);
  }
  if (storage.checkpoint_failures() > 0) saved += fmt::format(", {} FAILED", Grouped(storage.checkpoint_failures()));
  return text + Row("storage", fmt::format("{}; a backlog of {} messages{}", saved, Grouped(storage.backlog()),
                                           storage.recovering() ? ", recovering" : ""));
}

std::string IncidentRows(const v1::IncidentStatus& incidents) {
  std::string text =
      Row("incidents",
          fmt::format("{} open, of which {} unacknowledged and {} silenced; {} stored; {} silences",
                      Grouped(incidents.open()), Grouped(incidents.unacknowledged()), Grouped(incidents.silenced()),
                      Grouped(incidents.stored()), Grouped(incidents.silences())));
  if (incidents.dropped() > 0)
    text += Row("LOST", Grouped(incidents.dropped()) + " incidents that could not be stored");
  if (!incidents.failure().empty()) text += Row("FAILING", "the store of incidents: " + incidents.failure());
  for (const v1::ReceiverStatus& receiver : incidents.receivers()) {
    text += Row("receiver",
                fmt::format("{}: {} delivered, {} waiting, {} lost{}", receiver.name(), Grouped(receiver.delivered()),
                            Grouped(receiver.waiting()), Grouped(receiver.lost()),
                            receiver.failure().empty() ? "" : "; FAILING: " + receiver.failure()));
  }
  return text;
}

std::string ClusterRows(const v1::ClusterStatus& cluster) {
  uint64_t lag = 0;
  for (const v1::PartitionStatus& partition : cluster.owned()) lag += partition.lag();
  return Row("cluster",
             fmt::format(
                 "worker {} of {}{}; owns {} of {} partitions and awaits {}; a lag of {} messages; {} not published",
                 cluster.worker(), cluster.workers(), cluster.nats_connected() ? "" : ", NOT CONNECTED",
                 cluster.owned_size(), cluster.partitions(), cluster.awaited(), Grouped(lag),
                 Grouped(cluster.nats_publish_failures()))) +
         Row("averaging",
             fmt::format("{} rounds, {} refused; {} bytes sent, {} received", Grouped(cluster.averaging_rounds()),
                         Grouped(cluster.averaging_refused()), Grouped(cluster.averaging_bytes_sent()),
                         Grouped(cluster.averaging_bytes_received())));
}

std::string ModelReport(const v1::ModelStatus& model) {
  const v1::OutcomeCounts& samples = model.outcomes();
  std::string text =
      fmt::format("\n{} on {}{}\n", Shown(model.name()), model.backend(), model.training() ? "" : ", training paused");
  if (!model.failure().empty()) text += Row("FAILED", model.failure());
  text += Row("devices", fmt::format("{}; {} expired", Grouped(model.devices()), Grouped(model.devices_expired())));
  if (const v1::DeviceMemory& memory = model.memory(); model.has_memory()) {
    text += Row("room", fmt::format("for {} more devices, at {} each; {} samples refused for lack of memory",
                                    Grouped(memory.room_for_devices()), SizeText(memory.bytes_per_device()),
                                    Grouped(memory.refused())));
  }
  text += Row("samples",
              fmt::format("{} accepted, {} duplicate, {} late, {} rejected, {} dropped; {} queued",
                          Grouped(samples.accepted()), Grouped(samples.duplicate()), Grouped(samples.late()),
                          Grouped(samples.rejected()), Grouped(samples.dropped()), Grouped(model.queue_depth())));
  if (model.has_known_ahead()) {
    text += Row("ahead", fmt::format("{} rows taken, {} rejected", Grouped(model.known_ahead().taken()),
                                     Grouped(model.known_ahead().rejected())));
  }
  text +=
      Row("training", fmt::format("{} samples learnt in {} steps; {} steps shed, {} skipped, {} divergences",
                                  Grouped(model.samples_trained()), Grouped(model.steps()), Grouped(model.steps_shed()),
                                  Grouped(model.steps_skipped()), Grouped(model.divergences())));
  if (KindOf(model).label == LabelForm::kNone) {
    text += Row("alerts", Grouped(model.alerts()));
  } else {
    const v1::LabelCounts& labels = model.labels();
    text += Row("labels", fmt::format("{} matched, {} expired, {} unknown, {} rejected; {} samples wait",
                                      Grouped(labels.matched()), Grouped(labels.expired()), Grouped(labels.unknown()),
                                      Grouped(labels.rejected()), Grouped(model.waiting_samples())));
  }
  text += Row("drift", fmt::format("{} (1 is steady); {} detected", Figure(model.has_drift(), model.drift()),
                                   Grouped(model.drifts())));
  text += SkillRows(model) + ScoreRows(model) + StorageRows(model.storage());
  if (model.alerts_lost() > 0) text += Row("LOST", Grouped(model.alerts_lost()) + " alerts that were never published");
  if (model.has_incidents()) text += IncidentRows(model.incidents());
  if (model.has_cluster()) text += ClusterRows(model.cluster());
  for (const v1::Rejection& rejection : model.rejections()) {
    std::string time;
    AppendTime(rejection.time_unix_nano() / kSecond * kSecond, time);
    text += Row("rejected", fmt::format("{} of {}, last at {}: {}", Grouped(rejection.count()),
                                        Quoted(rejection.device()), time, rejection.reason()));
  }
  return text;
}

std::string Report(const v1::GetStatusResponse& status) {
  std::string text = fmt::format("tidemill {}, up {} s, {}\n", status.version(), Grouped(status.uptime_seconds()),
                                 status.ready() ? "ready" : "not ready");
  if (status.max_memory_bytes() > 0) {
    text += fmt::format("memory: {} in use; max_memory is {}\n", SizeText(status.resident_memory_bytes()),
                        SizeText(status.max_memory_bytes()));
  }
  if (const v1::BrokerStatus& broker = status.broker(); status.has_broker()) {
    text += fmt::format("broker {}: {}; {} received, {} published, {} in the outbox, {} dropped\n", broker.url(),
                        broker.connected() ? "connected" : "not connected", Grouped(broker.received()),
                        Grouped(broker.published()), Grouped(broker.outbox_depth()), Grouped(broker.outbox_dropped()));
    if (broker.refused() > 0) text += fmt::format("  it refused {} messages\n", Grouped(broker.refused()));
    if (broker.sessions_lost() > 0) text += fmt::format("  it lost the session {} times\n", broker.sessions_lost());
  }
  for (const v1::SinkStatus& sink : status.sinks()) {
    text += fmt::format("sink {}: {} rows written, {} waiting in {}, {} lost, {} refused{}\n", sink.name(),
                        Grouped(sink.written()), Grouped(sink.waiting()), SizeText(sink.backlog_bytes()),
                        Grouped(sink.lost()), Grouped(sink.refused()),
                        sink.failure().empty() ? "" : "; FAILING: " + sink.failure());
  }
  for (const v1::ModelStatus& model : status.models()) text += ModelReport(model);
  return text;
}

// A line for each model, on the time between the two.
std::string Progress(const v1::GetStatusResponse& before, const v1::GetStatusResponse& now) {
  const double seconds = now.uptime_seconds() - before.uptime_seconds();
  if (seconds <= 0 || now.models_size() != before.models_size()) return "the service has restarted\n";
  std::string text;
  for (int i = 0; i < now.models_size(); ++i) {
    const v1::ModelStatus& model = now.models(i);
    const v1::Scores& recent = model.recent();
    text += fmt::format(
        "{:5.0f} s  {}  {:>8} samples/s  {} devices  loss {}  error {} of the {}'s{}\n", now.uptime_seconds(),
        Shown(model.name()),
        Grouped(static_cast<double>(model.samples() - std::min(model.samples(), before.models(i).samples())) / seconds),
        Grouped(model.devices()), Figure(recent.has_loss(), recent.loss()),
        Figure(recent.has_error_ratio(), recent.error_ratio()), KindOf(model).baseline,
        recent.skill().has_mae_ratio() ? "  MAE " + MaeRatioText(SkillOf(model).recent.skill) : "");
  }
  return text;
}

}  // namespace

absl::Status RunStatus(const StatusArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args, Remote::Scope::kAllModels));
  TIDEMILL_ASSIGN_OR_RETURN(v1::GetStatusResponse status, remote.client->GetStatus(remote.model));
  if (args.every == 0) return Print(args.json ? JsonLine(status) : Report(status));
  while (true) {
    std::this_thread::sleep_for(std::chrono::duration<double>(args.every));
    TIDEMILL_ASSIGN_OR_RETURN(v1::GetStatusResponse now, remote.client->GetStatus(remote.model));
    TIDEMILL_RETURN_IF_ERROR(Print(args.json ? JsonLine(now) : Progress(status, now)));
    status = std::move(now);
  }
}

}  // namespace tidemill
