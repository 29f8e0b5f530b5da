#include "transport/grpc/status_message.h"

#include <cmath>

#include "base/memory_limit.h"
#include "formats/proto/protobuf.h"
#include "formats/proto/skill_message.h"
#include "incidents/desk.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {
namespace {

template <typename Proto>
void SetIfKnown(Proto& out, void (Proto::*set)(double), double value) {
  if (std::isfinite(value)) (out.*set)(value);
}

void Write(const Schema& schema, const Scores& scores, v1::Scores& out) {
  SetIfKnown(out, &v1::Scores::set_loss, scores.loss);
  SetIfKnown(out, &v1::Scores::set_error_ratio, scores.error_ratio);
  SetIfKnown(out, &v1::Scores::set_coverage, scores.coverage);
  SetIfKnown(out, &v1::Scores::set_accuracy, scores.accuracy);
  SetIfKnown(out, &v1::Scores::set_baseline_accuracy, scores.baseline_accuracy);
  const auto& names = schema.kind().forecasts() ? schema.targets : schema.labels;
  for (size_t i = 0; i < scores.columns.size(); ++i) {
    v1::ColumnScore& column = *out.add_columns();
    column.set_name(names[i]);
    SetIfKnown(column, &v1::ColumnScore::set_rmse, scores.columns[i].rmse);
    SetIfKnown(column, &v1::ColumnScore::set_baseline_rmse, scores.columns[i].baseline_rmse);
  }
  for (size_t i = 0; i < scores.classes.size(); ++i) {
    v1::ClassScore& score = *out.add_classes();
    score.set_name(schema.classes[i]);
    SetIfKnown(score, &v1::ClassScore::set_precision, scores.classes[i].precision);
    SetIfKnown(score, &v1::ClassScore::set_recall, scores.classes[i].recall);
  }
}

void Write(const PartStats& part, v1::BlendPart& out) {
  SetIfKnown(out, &v1::BlendPart::set_error_ratio, part.error_ratio);
  SetIfKnown(out, &v1::BlendPart::set_weight, part.weight);
}

template <size_t kBounds>
void Write(const Histogram<kBounds>& histogram, v1::Histogram& out) {
  out.mutable_bounds()->Add(histogram.bounds.begin(), histogram.bounds.end());
  out.mutable_counts()->Add(histogram.counts.begin(), histogram.counts.end());
  out.set_sum(histogram.sum);
}

void WriteCounts(const LearnerStats& stats, v1::ModelStatus& out) {
  const auto samples = [&](Outcome outcome) { return stats.samples[static_cast<size_t>(outcome)]; };
  v1::OutcomeCounts& outcomes = *out.mutable_outcomes();
  outcomes.set_accepted(samples(Outcome::kAccepted));
  outcomes.set_duplicate(samples(Outcome::kDuplicate));
  outcomes.set_late(samples(Outcome::kLate));
  outcomes.set_rejected(samples(Outcome::kRejected));
  outcomes.set_dropped(samples(Outcome::kDropped));

  const auto labels = [&](LabelOutcome outcome) { return stats.labels[static_cast<size_t>(outcome)]; };
  v1::LabelCounts& answers = *out.mutable_labels();
  answers.set_matched(labels(LabelOutcome::kMatched));
  answers.set_expired(labels(LabelOutcome::kExpired));
  answers.set_unknown(labels(LabelOutcome::kUnknown));
  answers.set_rejected(labels(LabelOutcome::kRejected));

  out.set_devices(stats.devices);
  out.set_devices_expired(stats.devices_expired);
  out.mutable_memory()->set_bytes_per_device(stats.device_bytes);
  out.mutable_memory()->set_room_for_devices(stats.room_for_devices);
  out.mutable_memory()->set_refused(stats.refused_for_memory);
  out.set_samples(outcomes.accepted());
  out.set_steps(stats.steps);
  out.set_missing_values(stats.missing_values);
  out.set_samples_trained(stats.samples_trained);
  out.set_steps_shed(stats.steps_shed);
  out.set_steps_skipped(stats.steps_skipped);
  out.set_divergences(stats.divergences);
  out.set_alerts(stats.alerts);
  out.set_drifts(stats.drifts);
  out.set_waiting_samples(stats.waiting_samples);
}

void WriteStages(const ModelStatus& status, v1::StageSeconds& out) {
  const auto seconds = [&](Stage stage) { return status.stage_seconds[static_cast<size_t>(stage)]; };
  out.set_wait(seconds(Stage::kWait));
  out.set_decode(seconds(Stage::kDecode));
  out.set_staging(seconds(Stage::kStaging));
  out.set_copy(seconds(Stage::kCopy));
  out.set_launch(seconds(Stage::kLaunch));
  out.set_compute(seconds(Stage::kCompute));
  out.set_scoring(seconds(Stage::kScoring));
  out.set_rehearsal(seconds(Stage::kRehearsal));
  out.set_publish(seconds(Stage::kPublish));
  out.set_checkpoint(seconds(Stage::kCheckpoint));
}

void Write(const StorageStatus& storage, v1::StorageStatus& out) {
  out.set_refusal(WireText(storage.refusal));
  out.set_recovering(storage.recovering);
  out.set_backlog(storage.backlog);
  out.set_backlog_bytes(storage.backlog_bytes);
  out.set_journal_bytes_written(storage.journal_bytes);
  out.set_journal_lost(storage.journal_lost);
  out.set_checkpoints_written(storage.checkpoints);
  out.set_checkpoint_failures(storage.checkpoint_failures);
  if (storage.checkpoint_time != kNoTime) out.set_checkpoint_time_unix_nano(storage.checkpoint_time);
  out.set_checkpoint_bytes(storage.checkpoint_bytes);
  SetIfKnown(out, &v1::StorageStatus::set_checkpoint_seconds, storage.checkpoint_seconds);
}

void Write(const ClusterStatus& cluster, v1::ClusterStatus& out) {
  out.set_worker(cluster.worker);
  out.set_workers(cluster.workers);
  out.set_partitions(cluster.partitions);
  out.set_nats_connected(cluster.connected);
  out.set_nats_publish_failures(cluster.publish_failures);
  for (const ClusterStatus::Partition& partition : cluster.owned) {
    v1::PartitionStatus& added = *out.add_owned();
    added.set_partition(partition.number);
    added.set_lag(partition.lag);
  }
  out.set_awaited(cluster.awaited);
  out.set_averaging_rounds(cluster.averaging_rounds);
  out.set_averaging_bytes_sent(cluster.averaging_bytes_sent);
  out.set_averaging_bytes_received(cluster.averaging_bytes_received);
  out.set_averaging_refused(cluster.averaging_refused);
}

void Write(const Model& model, bool names_devices, v1::ModelStatus& out) {
  const ModelStatus status = model.status();
  const LearnerStats& stats = status.learner;
  const Schema& schema = model.schema();
  out.set_name(schema.model);
  out.set_backend(WireText(stats.backend));
  out.set_training(stats.training);
  out.set_failure(WireText(status.failure));
  WriteCounts(stats, out);
  if (!schema.known_ahead.empty()) {
    out.mutable_known_ahead()->set_taken(stats.known_ahead_taken);
    out.mutable_known_ahead()->set_rejected(stats.known_ahead_rejected);
  }
  SetIfKnown(out, &v1::ModelStatus::set_drift, stats.drift);
  Write(schema, stats.recent, *out.mutable_recent());
  Write(schema, stats.lifetime, *out.mutable_lifetime());
  WriteSkill(schema, stats, names_devices, out);
  Write(stats.parts[kLstmPart], *out.mutable_lstm());
  Write(stats.parts[kRidgePart], *out.mutable_ridge());
  for (size_t part = 0; part < kParts; ++part) {
    if (std::isfinite(stats.parts[part].weight))
      Write(stats.parts[part], (*out.mutable_parts())[kForecastParts[part].name]);
  }
  out.set_received(status.received);
  out.set_queue_depth(status.queue_depth);
  Write(status.storage, *out.mutable_storage());
  if (status.cluster) Write(*status.cluster, *out.mutable_cluster());
  WriteStages(status, *out.mutable_stage_seconds());
  out.set_threads(stats.threads);
  out.set_parallel_seconds(status.parallel_seconds);
  Write(status.latency_seconds, *out.mutable_latency_seconds());
  Write(status.batch_size, *out.mutable_batch_size());
  ToProto(schema, *out.mutable_schema());
  if (!names_devices) return;
  for (const Rejection& rejection : status.rejections) {
    v1::Rejection& added = *out.add_rejections();
    added.set_device(rejection.device);
    added.set_reason(WireText(rejection.reason));
    added.set_time_unix_nano(rejection.time);
    added.set_count(rejection.count);
  }
}

void Write(const SourceOptions& source, v1::SourceKeys& out) {
  for (const std::string& key : source.device) out.add_device(key);
  for (const std::string& key : source.time) out.add_time(key);
  out.set_time_zone(source.time_zone);
  out.set_own_time_format(!source.time_format.empty() || source.time_unit != TimeUnit::kBySize);
}

void Write(const ServedModel& served, v1::Topics& out) {
  out.set_samples(served.source.topic);
  out.set_results(served.output.topic);
  out.set_alerts(served.output.alert_topic);
  out.set_incidents(served.output.incident_topic);
  out.set_labels(served.source.label_topic);
  out.set_known_ahead(served.source.ahead_topic);
  out.set_label_answers(served.output.label_answer_topic);
  out.set_only_forecasts(served.output.publish == Published::kForecasts);
}

void Write(const IncidentStatus& incidents, v1::IncidentStatus& out) {
  out.set_open(incidents.open);
  out.set_unacknowledged(incidents.unacknowledged);
  out.set_silenced(incidents.silenced);
  out.set_stored(incidents.stored);
  out.set_opened(incidents.opened);
  out.set_dropped(incidents.dropped);
  out.set_silences(incidents.silences);
  out.set_failure(WireText(incidents.failure));
  for (const ReceiverStatus& receiver : incidents.receivers) {
    v1::ReceiverStatus& added = *out.add_receivers();
    added.set_name(WireText(receiver.name));
    added.set_delivered(receiver.delivered);
    added.set_waiting(receiver.waiting);
    added.set_lost(receiver.lost);
    added.set_waiting_seconds(ToSeconds(receiver.waited));
    added.set_failures(receiver.failures);
    added.set_failure(WireText(receiver.failure));
  }
}

void Write(const SinkStatus& sink, v1::SinkStatus& out) {
  out.set_name(sink.name);
  out.set_written(sink.written);
  out.set_waiting(sink.waiting);
  out.set_lost(sink.lost);
  out.set_refused(sink.refused);
  out.set_backlog_bytes(sink.backlog_bytes);
  out.set_max_backlog_bytes(sink.max_backlog_bytes);
  out.set_waiting_seconds(ToSeconds(sink.waited));
  out.set_failures(sink.failures);
  out.set_failure(WireText(sink.failure));
}

void Write(const BrokerStatus& broker, v1::BrokerStatus& out) {
  out.set_url(broker.url);
  out.set_connected(broker.connected);
  out.set_disconnects(broker.disconnects);
  out.set_received(broker.received);
  out.set_ignored(broker.ignored);
  out.set_published(broker.published);
  out.set_outbox_depth(broker.outbox_depth);
  out.set_outbox_dropped(broker.outbox_dropped);
  out.set_refused(broker.refused);
  out.set_sessions_lost(broker.sessions_lost);
}

}  // namespace

void WriteStatus(const ServiceState& state, const Model* only, bool names_devices, v1::GetStatusResponse& out) {
  out.set_version(TIDEMILL_VERSION);
  out.set_uptime_seconds(state.uptime_seconds());
  out.set_max_memory_bytes(state.limits().max_memory);
  out.set_resident_memory_bytes(ResidentBytes());
  out.set_ready(state.Ready().ok());
  if (const std::optional<BrokerStatus> broker = state.broker()) Write(*broker, *out.mutable_broker());
  for (const SinkStatus& sink : state.sinks()) Write(sink, *out.add_sinks());
  for (const HeldModel& held : state.models()) {
    const ServedModel& served = *held;
    if (only != nullptr && served.model != only) continue;
    v1::ModelStatus& model = *out.add_models();
    Write(*served.model, names_devices, model);
    model.set_max_batch_samples(served.model->schema().max_batch);
    model.set_max_request_bytes(state.limits().request_bytes);
    Write(served.source, *model.mutable_source_keys());
    if (served.incidents != nullptr) Write(served.incidents->status(), *model.mutable_incidents());
    if (served.unsent_alerts != nullptr) model.set_alerts_lost(served.unsent_alerts->lost());
    if (out.has_broker() || model.has_cluster()) Write(served, *model.mutable_topics());
  }
}

}  // namespace tidemill
