#include "app/serve/memory_plan.h"

#include <absl/strings/str_cat.h>
#include <malloc.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/log.h"
#include "compute/cpu/available_cores.h"
#include "learn/memory/footprint.h"
#include "store/session_store.h"
#include "transport/routing/command_pool.h"

namespace tidemill {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;
// Code, libraries, stacks and connections.
constexpr uint64_t kProgramBytes = 40 * kMebibyte;
// For each model: a journal's two tables in memory, or what a worker reads ahead from NATS and holds for it.
constexpr uint64_t kLogBytes = 18 * kMebibyte;
// For each database: a batch as it is stored, read and sent, and the client library.
constexpr uint64_t kDatabaseBytes = 12 * kMebibyte;
// For each model, beyond what is fixed.
constexpr uint64_t kLeastFreeBytes = 32 * kMebibyte;
// In the store with its indexes, and in a snapshot of that.
constexpr uint64_t kIncidentBytes = 1500;
constexpr int kLeastIncidents = 1000, kLeastBatch = 8, kLeastWindows = 256, kLeastWaiting = 1000;

// Shares out what is free once the program and the models' fixed parts are counted.
class Planner {
 public:
  Planner(Config& config, MemoryPlan& plan, MemoryPlan::Kept kept = {})
      : config_(config), plan_(plan), kept_(std::move(kept)), models_(config.models.size()) {
    for (const ModelConfig& model : config.models) {
      const auto queued = static_cast<uint64_t>(model.batch.max_queued);
      footprints_.push_back(LearnerFootprint::Of(model.learner));
      fixed_ += kLogBytes + footprints_.back().fixed;
      if (HasSessions(model)) fixed_ += SessionStore::kFixedBytes;
      if (HasLongQueue(model)) fixed_ += queued * QueuedBytes(model);
    }
    fixed_ += kDatabaseBytes * std::ranges::count_if(config.sinks, &SinkOptions::is_database);
  }

  // So that a long queue leaves room for devices, under a budget that nobody chose.
  static void ShortenQueues(Config& config, uint64_t room, MemoryPlan& plan, const MemoryPlan::Kept& kept = {}) {
    for (ModelConfig& model : config.models) {
      if (kept.models.contains(model.learner.schema.model)) continue;
      const uint64_t most =
          std::max<uint64_t>(BatchOptions().max_queued, room / config.models.size() / QueuedBytes(model));
      if (static_cast<uint64_t>(model.batch.max_queued) <= most) continue;
      plan.warnings.push_back(absl::StrCat("model ", model.learner.schema.model, " has memory for max_queued = ", most,
                                           " in place of ", model.batch.max_queued, "; for more, set max_memory"));
      model.batch.max_queued = static_cast<int>(most);
    }
  }

  uint64_t least() const { return fixed_ + models_ * kLeastFreeBytes; }

  // After Share: whether bounds that were planned for fewer models have left too little for these.
  bool crowded() const { return crowded_; }

  void Share(uint64_t budget) {
    free_ = left_ = budget - fixed_;
    if (plan_.traffic_bytes == 0) {
      ShareAmongTransports();
      plan_.traffic_bytes = free_ - left_;
    } else {
      SetAside(plan_.traffic_bytes);
    }
    ShareAmongTopics();
    BoundIncidents();
    for (size_t i = 0; i < models_; ++i) BoundPipeline(config_.models[i], footprints_[i]);
    plan_.notes.push_back(absl::StrCat(
        "max_memory is ", SizeText(budget), ": ", SizeText(fixed_), " for the program and what devices share, ",
        SizeText(free_ - left_), " for messages on their way, and ", SizeText(left_),
        " for devices and stored samples; a gRPC request may have ", SizeText(plan_.traffic.request_bytes)));
    crowded_ = left_ < models_ * kLeastFreeBytes / 4;
    // Models have equal shares, but one that `max_devices` keeps small leaves the rest of its own to the others.
    std::vector<size_t> order(models_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {},
                             [this](size_t i) { return WantedBy(config_.models[i].learner, footprints_[i]); });
    for (size_t done = 0; done < models_; ++done) {
      LearnerOptions& options = config_.models[order[done]].learner;
      const LearnerFootprint& footprint = footprints_[order[done]];
      const uint64_t share = left_ / (models_ - done);
      const uint64_t given = done + 1 == models_ ? share : std::min(share, WantedBy(options, footprint));
      BoundLearner(options, footprint, given);
      left_ -= given;
    }
  }

 private:
  // One that was asked for, and so is kept.
  static bool HasLongQueue(const ModelConfig& model) { return model.batch.max_queued > BatchOptions().max_queued; }

  static bool HasSessions(const ModelConfig& model) { return model.source.format->sessions; }

  static uint64_t QueuedBytes(const ModelConfig& model) {
    return Footprint(model.learner.schema, 1) + TokensFootprint(model.learner.top_k);
  }

  // With which nothing is lowered, and every device can have the finest seasons.
  static uint64_t WantedBy(const LearnerOptions& options, const LearnerFootprint& footprint) {
    return 3 * (footprint.rehearsed_window * options.training.rehearsal_buffer +
                footprint.waiting_sample * options.max_waiting) +
           footprint.device * options.max_devices * (footprint.uses_spare ? 8 : 1) + 2 * kLeastFreeBytes;
  }

  // Sets aside `copies` of a part of what is free, and returns the size of one.
  uint64_t Take(uint64_t part, uint64_t most, uint64_t copies = 1) {
    const uint64_t bytes = std::min(free_ / part, most);
    SetAside(copies * bytes);
    return bytes;
  }
  void SetAside(uint64_t bytes) { left_ -= std::min(left_, bytes); }
  bool IsKept(const LearnerOptions& options) const { return kept_.models.contains(options.schema.model); }

  void ShareAmongTransports() {
    const bool sequences = std::ranges::any_of(
        config_.models, [](const ModelConfig& model) { return model.learner.schema.kind().sequence_network(); });
    TrafficLimits& traffic = plan_.traffic;
    traffic.unanswered_bytes = Take(sequences ? 5 : 10, traffic.unanswered_bytes);
    traffic.arriving_bytes = sequences ? Take(6, traffic.arriving_bytes) : Take(12, 256 * kMebibyte);
    // The one that is being read is copied for its parsed form and for the journal.
    traffic.request_bytes = sequences ? Take(20, traffic.request_bytes, 4) : Take(80, kMaxMessageBytes, 4);
    // Clients upload a checkpoint in parts of 1 MiB.
    traffic.request_bytes = std::max<size_t>(traffic.request_bytes, kMebibyte + 4096);
    traffic.idle_bytes = Take(32, traffic.idle_bytes);
    traffic.unwatched_bytes = Take(64, traffic.unwatched_bytes);
  }

  void ShareAmongTopics() {
    if (!config_.mqtt && !config_.cluster) return;
    ModelTraffic& each = plan_.of_each_model;
    each.idle_bytes = Take(64 * models_, each.idle_bytes, models_ - kept_.models.size());
    const auto remembers = [this](const ModelConfig& model) { return HasSessions(model) && !IsKept(model.learner); };
    if (const auto remembering = std::ranges::count_if(config_.models, remembers); remembering > 0)
      each.session_bytes = Take(16 * models_, each.session_bytes, remembering);
    SetAside(kept_.topic_bytes);
    // An outbox fills one buffer while it sends from another. A cluster has none.
    if (config_.mqtt) each.outbox_bytes = Take(32 * models_, each.outbox_bytes / models_, 2 * models_);
  }

  // Returns whether `value` had to be lowered to what is `fitting`.
  bool Lower(const Schema& schema, const char* key, int& value, uint64_t fitting, int least, bool affects_learning) {
    const auto most = static_cast<int>(std::clamp<uint64_t>(fitting, least, INT32_MAX));
    if (value <= most) return false;
    (affects_learning ? plan_.warnings : plan_.notes)
        .push_back(absl::StrCat("model ", schema.model, " has memory for ", key, " = ", most, " in place of ", value,
                                !affects_learning                 ? ""
                                : schema.kind().variable_length() ? "; for more, lower max_steps or raise max_memory"
                                                                  : "; for more, raise max_memory"));
    value = most;
    return true;
  }

  void BoundIncidents() {
    int& stored = config_.incidents.max_stored;
    const uint64_t room = Take(32 * models_, stored * kIncidentBytes, models_);
    Lower(config_.models.front().learner.schema, "max_stored", stored, room / kIncidentBytes, kLeastIncidents,
          /*affects_learning=*/stored > IncidentOptions().max_stored);
  }

  void BoundPipeline(ModelConfig& model, const LearnerFootprint& footprint) {
    Schema& schema = model.learner.schema;
    BatchOptions& batch = model.batch;
    // Only samples that are large themselves may fill a large queue.
    const uint64_t most = (schema.kind().variable_length() ? 1024 : 128) * kMebibyte;
    if (IsKept(model.learner)) {
      return SetAside(2 * batch.max_unwritten_bytes +
                      (HasLongQueue(model) ? 0 : std::min(most, batch.max_queued * QueuedBytes(model))));
    }
    // A stream stops reading once half of the room is taken, so a request of this size then still fits.
    const uint64_t answered = kCopiesOfAnAnswer * (FixedFootprint(schema) + TokensFootprint(model.learner.top_k));
    schema.max_batch = std::clamp<uint64_t>(plan_.traffic.unanswered_bytes / 2 / answered, 1, kMaxBatchSamples);

    // A batch during a checkpoint may have to copy as many devices as it has samples.
    batch.max_unwritten_bytes = Take(32 * models_, batch.max_unwritten_bytes / 2, 2);
    if (batch.max_size <= BatchOptions().max_size)
      Lower(schema, "max_size", batch.max_size, batch.max_unwritten_bytes / footprint.device, kLeastBatch, false);
    if (HasLongQueue(model)) return;
    const uint64_t room = Take(20 * models_, std::min(most, batch.max_queued * QueuedBytes(model)));
    if (Lower(schema, "max_queued", batch.max_queued, room / QueuedBytes(model), kLeastBatch, false))
      batch.max_size = std::min(batch.max_size, batch.max_queued);
  }

  void BoundLearner(LearnerOptions& options, const LearnerFootprint& footprint, uint64_t share) {
    int& windows = options.training.rehearsal_buffer;
    const bool kept = IsKept(options);
    if (!kept)
      Lower(options.schema, "rehearsal_buffer", windows, share / 3 / footprint.rehearsed_window, kLeastWindows, true);
    if (!kept && footprint.waiting_sample > 0)
      Lower(options.schema, "max_waiting", options.max_waiting, share / 3 / footprint.waiting_sample, kLeastWaiting,
            true);
    const uint64_t stored = windows * footprint.rehearsed_window + options.max_waiting * footprint.waiting_sample;
    const uint64_t room = share - std::min(stored, kept ? share : 2 * share / 3);
    crowded_ |= kept && room == 0;

    MemoryShare& memory = options.memory;
    memory.device_bytes = footprint.device;
    memory.devices =
        std::max<uint64_t>((footprint.uses_spare ? room - room / 5 : room) / footprint.device, memory.own_partitions);
    const uint64_t devices = std::min<uint64_t>(memory.devices, options.max_devices);
    memory.spare_bytes = room - std::min(room, devices * footprint.device);
    plan_.notes.push_back(absl::StrCat("model ", options.schema.model, " has room for ", devices, " devices, at ",
                                       SizeText(footprint.device), " each, and takes ", options.schema.max_batch,
                                       " samples in a message"));
  }

  Config& config_;
  MemoryPlan& plan_;
  const MemoryPlan::Kept kept_;
  const size_t models_;
  std::vector<LearnerFootprint> footprints_;
  uint64_t fixed_ = kProgramBytes, free_ = 0, left_ = 0;
  bool crowded_ = false;
};

}  // namespace

absl::StatusOr<MemoryPlan> MemoryPlan::Make(Config& config, const MemoryLimits& system) {
  MemoryPlan plan;
  const uint64_t given = config.server.max_memory, allowed = std::min(system.machine, system.control_group);
  // A machine runs other programs too. A control group only needs some room for the kernel's buffers.
  uint64_t budget = given > 0 ? given : std::min(system.machine / 4 * 3, system.control_group / 10 * 9);
  if (given == 0) Planner::ShortenQueues(config, budget / 3, plan);
  Planner planner(config, plan);
  if (budget < planner.least()) {
    const std::string need = absl::StrCat("these models may need ", SizeText(planner.least() + 100'000));
    constexpr char kCure[] = "have fewer or smaller models, or a lower max_queued, max_steps or vocabulary";
    if (given > 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("max_memory is ", SizeText(given), ", and ", need, ": raise it, or ", kCure));
    }
    // They may well never grow that far, and a setting that nobody made should not keep them from starting.
    plan.warnings.push_back(absl::StrCat(need, ", and the system allows ", SizeText(allowed),
                                         ", so the service may be killed: give it more memory, or ", kCure));
    budget = planner.least() + budget / 2;
  } else if (budget > allowed) {
    plan.warnings.push_back(absl::StrCat("max_memory is more than the ", SizeText(allowed),
                                         " that the system allows, so the service may be killed before it is full"));
  }
  plan.traffic.max_memory = budget;
  planner.Share(budget);
  return plan;
}

absl::StatusOr<MemoryPlan> MemoryPlan::Revise(Config& config, const Kept& kept) const {
  MemoryPlan plan{.traffic = traffic, .traffic_bytes = traffic_bytes};
  const uint64_t budget = traffic.max_memory;
  if (config.server.max_memory == 0) Planner::ShortenQueues(config, budget / 3, plan, kept);
  Planner planner(config, plan, kept);
  if (budget < planner.least()) {
    return absl::InvalidArgumentError(absl::StrCat("max_memory is ", SizeText(budget), ", and these models may need ",
                                                   SizeText(planner.least() + 100'000),
                                                   ": have fewer or smaller models, or raise it and restart"));
  }
  planner.Share(budget);
  if (!planner.crowded()) return plan;
  return absl::InvalidArgumentError(absl::StrCat("max_memory is ", SizeText(budget),
                                                 ", and what runs has too much of it to leave room for these ",
                                                 "models: restart, which shares it out anew"));
}

void MemoryPlan::Adopt() const {
  for (const std::string& note : notes) Log(Severity::kInfo, note);
  for (const std::string& warning : warnings) Log(Severity::kWarning, warning);
#ifdef __GLIBC__
  // Left alone, glibc comes to keep up to 64 MiB of freed memory for each thread that has once used a large block.
  const auto large = static_cast<int>(std::clamp(traffic.max_memory / 512, kMebibyte / 4, 32 * kMebibyte));
  mallopt(M_MMAP_THRESHOLD, large);
  mallopt(M_TRIM_THRESHOLD, 2 * large);
  // It also makes 8 arenas for each core, each of which stays as large as the busiest thread that ever used it.
  mallopt(M_ARENA_MAX, std::max(cpu::AvailableCores() / 2, 1));
#endif
}

}  // namespace tidemill
