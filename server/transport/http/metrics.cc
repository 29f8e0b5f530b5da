// Metrics are made from a snapshot at each scrape, so the way of a sample updates none.
#include "transport/http/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "base/memory_limit.h"
#include "incidents/desk.h"
#include "transport/http/gpu_usage.h"
#include "transport/http/live_feed.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

class Scrape {
 public:
  // Labels all that is added from now on.
  void SetModel(const std::string& model) { common_ = {{"model", model}}; }

  void Counter(std::string_view name, const char* help, double value, const Labels& labels = {}) {
    Add(name, help, MetricType::Counter, labels).counter.value = value;
  }

  // One that is not yet known is left out.
  void Gauge(std::string_view name, const char* help, double value, const Labels& labels = {}) {
    if (std::isfinite(value)) Add(name, help, MetricType::Gauge, labels).gauge.value = value;
  }

  // One counter for each of `names`, under `label`.
  template <typename Names, typename Counts>
  void Counters(std::string_view name, const char* help, const char* label, const Names& names, const Counts& counts) {
    for (size_t i = 0; i < names.size(); ++i) Counter(name, help, counts[i], {{label, names[i]}});
  }

  template <size_t kBounds>
  void Buckets(std::string_view name, const char* help, const Histogram<kBounds>& histogram) {
    ClientMetric::Histogram& out = Add(name, help, MetricType::Histogram, {}).histogram;
    out.sample_sum = histogram.sum;
    for (size_t i = 0; i <= kBounds; ++i) {
      out.sample_count += histogram.counts[i];
      out.bucket.push_back(
          {out.sample_count, i < kBounds ? histogram.bounds[i] : std::numeric_limits<double>::infinity()});
    }
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  ClientMetric& Add(std::string_view name, const char* help, MetricType type, const Labels& labels) {
    const std::string full_name = "tidemill_" + std::string(name);
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {full_name, help, type, {}});
    ClientMetric& metric = family->metric.emplace_back();
    metric.label = common_;
    metric.label.insert(metric.label.end(), labels.begin(), labels.end());
    return metric;
  }

  Labels common_;
  std::vector<prometheus::MetricFamily> families_;
};

void AddTransports(const ServiceState& state, Scrape& out) {
  out.Gauge("build_info", "Always 1.", 1, {{"version", TIDEMILL_VERSION}});
  out.Gauge("ready", "1 while /readyz answers 200.", state.Ready().ok());
  out.Gauge("uptime_seconds", "Time since the service started.", state.uptime_seconds());
  out.Gauge("max_memory_bytes", "The memory that the service has planned with.", state.limits().max_memory);
  out.Gauge("resident_memory_bytes", "What the process has in memory, with mapped files.", ResidentBytes());
  out.Gauge("last_reload_successful", "0 if the last reload was refused.", state.last_reload_applied.load());
  out.Gauge("configuration_timestamp_seconds", "When the configuration was last applied, by a start or a reload.",
            ToSeconds(state.configured_at));
  out.Counters("reloads_total", "Reloads by what became of them.", "outcome", std::array{"applied", "refused"},
               std::array{state.reloads_applied.load(), state.reloads_refused.load()});
  out.Counters("request_errors_total", "Requests that failed as a whole.", "cause", kRequestErrorNames,
               state.request_errors);
  out.Counter("watch_skipped_total", "Results that Watch clients read too slowly to get.", state.watch_skipped);
  const std::optional<BrokerStatus> broker = state.broker();
  if (!broker) return;
  out.Gauge("mqtt_connected", "1 while subscribed and able to publish.", broker->connected);
  out.Counter("mqtt_disconnects_total", "Connections to the broker that were lost.", broker->disconnects);
  out.Counter("mqtt_received_total", "Messages received.", broker->received);
  out.Counter("mqtt_ignored_total", "Messages passed over: retained ones after a reconnect, and those for no model.",
              broker->ignored);
  out.Counter("mqtt_published_total", "Messages published.", broker->published);
  out.Gauge("mqtt_outbox_depth", "Messages that wait to be published.", broker->outbox_depth);
  out.Counter("mqtt_outbox_dropped_total", "Messages given up because the outbox was full or the connection broke.",
              broker->outbox_dropped);
  out.Counter("mqtt_refused_total", "Messages that the broker refused, or that were too large for it.",
              broker->refused);
  out.Counter("mqtt_sessions_lost_total", "Times that the broker no longer had the session.", broker->sessions_lost);
  for (const auto& [model, gaps, requests] : broker->decoding) {
    out.Counter("sparkplug_gaps_total", "Times that a node's seq showed missing messages.", gaps, {{"model", model}});
    out.Counter("sparkplug_rebirth_requests_total", "Times that a node was asked for its births.", requests,
                {{"model", model}});
  }
}

void AddSinks(const ServiceState& state, Scrape& out) {
  for (const SinkStatus& sink : state.sinks()) {
    const Labels labels = {{"sink", sink.name}};
    out.Counter("sink_rows_written_total", "Rows that the database took.", sink.written, labels);
    out.Counter("sink_rows_refused_total", "Rows that the database refused for good.", sink.refused, labels);
    out.Counter("sink_rows_lost_total", "Rows that the backlog could not keep.", sink.lost, labels);
    out.Gauge("sink_rows_waiting", "Rows in the backlog.", sink.waiting, labels);
    out.Gauge("sink_waiting_seconds", "How long the oldest row has waited.", ToSeconds(sink.waited), labels);
    out.Gauge("sink_backlog_bytes", "The size of the backlog.", sink.backlog_bytes, labels);
    out.Gauge("sink_max_backlog_bytes", "The size beyond which rows are lost.", sink.max_backlog_bytes, labels);
    out.Gauge("sink_failing", "1 while the last attempt to write has failed.", !sink.failure.empty(), labels);
    out.Counter("sink_failures_total", "Attempts to write that failed.", sink.failures, labels);
  }
}

void AddCounts(const Schema& schema, const LearnerStats& stats, Scrape& out) {
  out.Gauge("model_info", "Always 1.", 1, {{"task", Name(schema.task)}, {"backend", stats.backend}});
  out.Counters("samples_total", "Samples by what became of them.", "outcome", kOutcomeNames, stats.samples);
  out.Counter("missing_values_total", "Values that were absent or not finite.", stats.missing_values);
  out.Gauge("devices", "Devices that the model keeps state for.", stats.devices);
  out.Counter("devices_expired_total", "Devices that were forgotten for having been idle.", stats.devices_expired);
  out.Gauge("bytes_per_device", "Memory set aside for each device.", stats.device_bytes);
  out.Gauge("room_for_devices", "How many more devices max_memory and max_devices allow.", stats.room_for_devices);
  out.Counter("refused_for_memory_total", "Samples and rows known ahead of devices that max_memory had no room for.",
              stats.refused_for_memory);
  out.Counter("alerts_total", "Results with an alert.", stats.alerts);
  out.Gauge("training", "0 while training is paused.", stats.training);
  out.Counter("samples_trained_total", "Samples learnt at least once.", stats.samples_trained);
  out.Counter("train_steps_total", "Updates of the weights.", stats.steps);
  out.Counter("train_steps_shed_total", "Rehearsal steps given up under load.", stats.steps_shed);
  out.Counter("train_steps_skipped_total", "Steps not applied because they were not finite.", stats.steps_skipped);
  out.Counter("divergences_total", "Returns to the last good weights.", stats.divergences);
  out.Counter("drifts_total", "Times that the drift rose past its threshold.", stats.drifts);
  if (!schema.known_ahead.empty()) {
    constexpr auto kHelp = "Rows of values known ahead, by what became of them.";
    out.Counter("known_ahead_total", kHelp, stats.known_ahead_taken, {{"outcome", "taken"}});
    out.Counter("known_ahead_total", kHelp, stats.known_ahead_rejected, {{"outcome", "rejected"}});
  }
  if (schema.kind().late_labels) {
    out.Counters("labels_total", "Labels sent apart from their samples, by what became of them.", "outcome",
                 kLabelOutcomeNames, stats.labels);
    out.Gauge("waiting_samples", "Samples that wait for their labels.", stats.waiting_samples);
    out.Gauge("correctable_samples", "Labelled samples that are kept for corrections.", stats.correctable_samples);
    out.Counter("corrected_samples_total", "Samples whose labels were changed.", stats.corrected_samples);
    out.Counter("waiting_overflow_total", "Samples that max_waiting pushed out before their time.",
                stats.waiting_overflow);
  }
}

void AddScores(const Schema& schema, const LearnerStats& stats, Scrape& out) {
  const Scores& scores = stats.recent;
  out.Gauge("loss", "Recent loss of the predictions given out, in scaled units.", scores.loss);
  out.Gauge("error_ratio", "Recent error over the baseline's; below 1 the model is the better.", scores.error_ratio);
  out.Gauge("lifetime_error_ratio", "Error over the baseline's, since the first sample.", stats.lifetime.error_ratio);
  out.Gauge("coverage", "Recent share of values within their interval.", scores.coverage);
  out.Gauge("drift", "Recent loss over its long-run level.", stats.drift);
  out.Gauge("accuracy", "Recent share of right classes.", scores.accuracy);
  out.Gauge("baseline_accuracy", "Recent accuracy of giving the commonest class.", scores.baseline_accuracy);
  for (size_t i = 0; i < kParts; ++i) {
    const PartStats& part = stats.parts[i];
    const char* const name = kForecastParts[i].name;
    out.Gauge("part_error_ratio", "The error ratio of one part of the blend.", part.error_ratio, {{"part", name}});
    out.Gauge("part_weight", "The weight of one part of the blend.", part.weight, {{"part", name}});
  }
  const auto& columns = schema.kind().forecasts() ? schema.targets : schema.labels;
  for (size_t i = 0; i < scores.columns.size(); ++i) {
    const Labels labels = {{"column", columns[i]}};
    out.Gauge("rmse", "Recent root mean squared error, in the devices' units.", scores.columns[i].rmse, labels);
    out.Gauge("baseline_rmse", "The baseline's recent root mean squared error.", scores.columns[i].baseline_rmse,
              labels);
  }
  for (size_t i = 0; i < scores.classes.size(); ++i) {
    const Labels labels = {{"class", schema.classes[i]}};
    out.Gauge("precision", "Recent share of a class's predictions that were right.", scores.classes[i].precision,
              labels);
    out.Gauge("recall", "Recent share of a class's samples that were found.", scores.classes[i].recall, labels);
  }
}

// No label comes from a sample: the worst devices go by their rank, and `status` has their names.
void AddSkill(const Schema& schema, const LearnerStats& stats, Scrape& out) {
  const Skill &recent = stats.recent.skill, &lifetime = stats.lifetime.skill;
  out.Gauge("mae_ratio", "Recent absolute error over the best plain baseline's; below 1 the model is the better.",
            recent.mae_ratio);
  out.Gauge("quantile_loss_ratio", "Recent quantile loss over the best plain baseline's.", recent.quantile_loss_ratio);
  out.Gauge("lifetime_mae_ratio", "The MAE ratio since the first sample.", lifetime.mae_ratio);
  out.Gauge("lifetime_quantile_loss_ratio", "The quantile loss ratio since the first sample.",
            lifetime.quantile_loss_ratio);
  for (size_t i = 0; i < kBaselineNames.size() && std::isfinite(recent.mae_ratio); ++i) {
    out.Gauge("best_baseline", "1 for the plain baseline with the least recent error.",
              i == static_cast<size_t>(recent.best), {{"baseline", kBaselineNames[i]}});
  }
  for (size_t i = 0; i < stats.recent.skill_by_target.size(); ++i) {
    const Skill& skill = stats.recent.skill_by_target[i];
    const Labels labels = {{"column", schema.targets[i]}};
    out.Gauge("mae", "Recent mean absolute error of the median, in the devices' units.", skill.mae, labels);
    out.Gauge("quantile_loss", "Recent quantile loss, in the devices' units.", skill.quantile_loss, labels);
    out.Gauge("best_baseline_mae", "The best plain baseline's recent mean absolute error.", skill.baseline_mae, labels);
    out.Gauge("column_mae_ratio", "The MAE ratio of one target.", skill.mae_ratio, labels);
  }
  for (const auto& [first, last, skill] : stats.recent.skill_by_step) {
    const Labels labels = {{"steps", std::to_string(first) + (first == last ? "" : "-" + std::to_string(last))}};
    out.Gauge("horizon_mae_ratio", "The MAE ratio at some steps ahead.", skill.mae_ratio, labels);
    out.Gauge("horizon_quantile_loss_ratio", "The quantile loss ratio at some steps ahead.", skill.quantile_loss_ratio,
              labels);
    out.Gauge("horizon_coverage", "Recent share of values within their interval, at some steps ahead.", skill.coverage,
              labels);
  }
  for (size_t i = 0; i < stats.worst_devices.size(); ++i) {
    out.Gauge("worst_device_mae_ratio", "The MAE ratio of one of the worst devices.", stats.worst_devices[i].mae_ratio,
              {{"rank", std::to_string(i + 1)}});
  }
}

void AddSeasons(const LearnerStats& stats, Scrape& out) {
  out.Gauge("seasonal_devices", "Devices whose forecasts use their seasons.", stats.seasonal_devices);
  out.Gauge("season_bytes", "The size of all devices' seasonal memory.", stats.season_bytes);
  out.Counter("seasons_refused_total", "Times that a device was held to coarser seasons, for lack of memory.",
              stats.seasons_refused);
  out.Gauge("mixer_trust", "From 0 for the pretrained mixer to 1 for the one that has learnt here.", stats.mixer_trust);
}

void AddPipeline(const ModelStatus& status, Scrape& out) {
  out.Gauge("model_failed", "1 once the model has stopped working.", !status.failure.empty());
  out.Counter("samples_received_total", "Samples taken, whether or not they have been answered yet.", status.received);
  out.Gauge("queue_depth", "Samples taken and not yet answered.", status.queue_depth);
  out.Counters("stage_seconds_total", "Time spent in each stage.", "stage", kStageNames, status.stage_seconds);
  out.Gauge("threads", "How many threads may share the model's work.", status.learner.threads);
  out.Counter("parallel_seconds_total", "The worker's time in work that those threads can share.",
              status.parallel_seconds);
  out.Buckets("latency_seconds", "Time from a sample joining the queue to its answer.", status.latency_seconds);
  out.Buckets("batch_size", "Samples in each micro-batch.", status.batch_size);
}

void AddStorage(const StorageStatus& storage, Scrape& out) {
  out.Gauge("storage_refusing", "1 while a full or failing disk keeps samples out.", !storage.refusal.empty());
  out.Gauge("recovering", "1 while the journal of before the start is being applied.", storage.recovering);
  out.Gauge("backlog_messages", "Messages that wait in the journal for room in the queue.", storage.backlog);
  out.Gauge("backlog_bytes", "The size of the backlog that has come from the broker.", storage.backlog_bytes);
  out.Counter("journal_written_bytes_total", "Bytes appended to the journal.", storage.journal_bytes);
  out.Counter("journal_lost_total", "Messages that the journal, or NATS, could not give back.", storage.journal_lost);
  out.Counter("journal_unstored_total", "MQTT messages that were acknowledged while nothing could store them.",
              storage.journal_unstored);
  out.Counter("checkpoints_total", "Checkpoints written.", storage.checkpoints);
  out.Counter("checkpoint_failures_total", "Checkpoints that could not be written.", storage.checkpoint_failures);
  out.Gauge("checkpoint_duration_seconds", "How long the last checkpoint took to write.", storage.checkpoint_seconds);
  if (storage.checkpoint_time == kNoTime) return;
  out.Gauge("checkpoint_timestamp_seconds", "When the newest checkpoint was taken.",
            ToSeconds(storage.checkpoint_time));
  out.Gauge("checkpoint_bytes", "The size of the newest checkpoint.", storage.checkpoint_bytes);
}

void AddIncidents(const ServedModel& served, Scrape& out) {
  if (served.unsent_alerts != nullptr) {
    out.Counter("alerts_lost_total", "Alerts that never reached `alert_topic`.", served.unsent_alerts->lost());
  }
  if (served.incidents == nullptr) return;
  const IncidentStatus status = served.incidents->status();
  out.Gauge("incidents_open", "Incidents that are not resolved.", status.open);
  out.Gauge("incidents_unacknowledged", "Open incidents that nobody has acknowledged.", status.unacknowledged);
  out.Gauge("incidents_silenced", "Open incidents that a silence holds back.", status.silenced);
  out.Gauge("incidents_stored", "Incidents in the store, open or resolved.", status.stored);
  out.Counter("incidents_opened_total", "Incidents that have been stored.", status.opened);
  out.Counter("incidents_dropped_total", "Incidents that the store could not take.", status.dropped);
  out.Gauge("incident_silences", "Silences that have not ended.", status.silences);
  out.Gauge("incident_store_failing", "1 while incidents cannot be read or stored.", !status.failure.empty());
  for (const ReceiverStatus& receiver : status.receivers) {
    const Labels labels = {{"receiver", receiver.name}};
    out.Counter("incident_records_delivered_total", "Records that the receiver took.", receiver.delivered, labels);
    out.Gauge("incident_records_waiting", "Records that wait for the receiver.", receiver.waiting, labels);
    out.Counter("incident_records_lost_total", "Records that the receiver refused, or that left the store first.",
                receiver.lost, labels);
    out.Gauge("incident_waiting_seconds", "How long the oldest record has waited.", ToSeconds(receiver.waited), labels);
    out.Counter("incident_delivery_failures_total", "Attempts to deliver that failed.", receiver.failures, labels);
  }
}

void AddCluster(const ClusterStatus& cluster, Scrape& out) {
  out.Gauge("workers", "Workers that the cluster goes by.", cluster.workers);
  out.Gauge("partitions", "Partitions of the model.", cluster.partitions);
  out.Gauge("partitions_owned", "Partitions that this worker reads.", cluster.owned.size());
  out.Gauge("partitions_awaited", "Partitions that this worker has yet to be handed.", cluster.awaited);
  for (const ClusterStatus::Partition& partition : cluster.owned) {
    out.Gauge("partition_lag", "Messages that NATS holds and the model has not answered.", partition.lag,
              {{"partition", std::to_string(partition.number)}});
  }
  out.Counter("averaging_rounds_total", "Times that others' weights were merged in.", cluster.averaging_rounds);
  out.Counters("averaging_bytes_total", "Bytes of weights to and from NATS.", "direction",
               std::array{"sent", "received"},
               std::array{cluster.averaging_bytes_sent, cluster.averaging_bytes_received});
  out.Counter("averaging_refused_total", "Weights left out as stale, diverged or of another shape.",
              cluster.averaging_refused);
}

void AddGpus(Scrape& out) {
  for (const GpuUsage& card : ReadGpuUsage()) {
    const Labels labels = {{"gpu", std::to_string(card.index)}};
    out.Gauge("gpu_memory_used_bytes", "Memory in use on the card, by any process.", card.used_bytes, labels);
    out.Gauge("gpu_memory_total_bytes", "The card's memory.", card.total_bytes, labels);
    out.Gauge("gpu_utilization_ratio", "Recent share of time in which the card ran a kernel.", card.utilization,
              labels);
  }
}

void AddDevice(AnswerForm answer, const std::vector<std::string>& columns, const std::string& device,
               const LiveFeed::Point& latest, Scrape& out) {
  const Labels own = {{"device", device}};
  out.Gauge("device_anomaly", "The anomaly score of the device's latest sample.", latest.anomaly, own);
  if (latest.time != kNoTime) {
    out.Gauge("device_timestamp_seconds", "The time of the device's latest sample.", ToSeconds(latest.time), own);
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    const LiveFeed::Cell& cell = latest.cells[i];
    const Labels labels = {own[0], {answer == AnswerForm::kClass ? "class" : "column", columns[i]}};
    switch (answer) {
      case AnswerForm::kForecast:
        out.Gauge("device_actual", "The device's latest value.", cell.actual, labels);
        out.Gauge("device_forecast", "What had been forecast for that value.", cell.predicted, labels);
        out.Gauge("device_forecast_lower", "The lower end of that forecast's interval.", cell.lower, labels);
        out.Gauge("device_forecast_upper", "The upper end of that forecast's interval.", cell.upper, labels);
        break;
      case AnswerForm::kNumbers:
        out.Gauge("device_prediction", "The prediction for the device's latest sample.", cell.predicted, labels);
        break;
      case AnswerForm::kClass:
        out.Gauge("device_probability", "A class's probability for the latest sample.", cell.predicted, labels);
        break;
      case AnswerForm::kNextTokens:
        break;
    }
  }
}

void AddFeed(AnswerForm answer, LiveFeed& feed, Scrape& out) {
  if (const Nanos last = feed.last_answer(); last != kNoTime) {
    out.Gauge("last_sample_timestamp_seconds", "When the last sample was answered.", ToSeconds(last));
  }
  for (const std::string& device : feed.pinned()) {
    if (const auto latest = feed.Latest(device)) AddDevice(answer, feed.columns(), device, *latest, out);
  }
}

}  // namespace

std::string MetricsText(const ServiceState& state) {
  Scrape scrape;
  AddTransports(state, scrape);
  AddGpus(scrape);
  AddSinks(state, scrape);
  const std::vector<HeldModel> models = state.models();
  for (size_t i = 0; i < models.size(); ++i) {
    const Model& model = *models[i]->model;
    const Schema& schema = model.schema();
    const ModelStatus status = model.status();
    if (i == 0 && status.cluster) {
      scrape.Gauge("nats_connected", "1 while connected to NATS.", status.cluster->connected);
      scrape.Counter("nats_publish_failures_total", "Results and other messages that NATS did not take.",
                     status.cluster->publish_failures);
    }
    scrape.SetModel(schema.model);
    AddCounts(schema, status.learner, scrape);
    AddScores(schema, status.learner, scrape);
    if (schema.kind().forecasts()) {
      AddSkill(schema, status.learner, scrape);
      AddSeasons(status.learner, scrape);
    }
    AddPipeline(status, scrape);
    AddStorage(status.storage, scrape);
    AddIncidents(*models[i], scrape);
    if (status.cluster) AddCluster(*status.cluster, scrape);
    if (models[i]->feed != nullptr) AddFeed(schema.kind().answer, *models[i]->feed, scrape);
  }
  return scrape.Text();
}

}  // namespace tidemill
