#include "compute/guard/background_backend.h"

#include <pthread.h>

#include <array>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kRowsWorthAThread = 64;

class BackgroundBackend final : public Backend {
 public:
  explicit BackgroundBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  ~BackgroundBackend() override {
    Change([this] { stopping_ = true; });
    thread_.join();
  }

  std::string name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description(); }
  bool asynchronous() const override { return handed_over_; }
  std::unique_ptr<Mixer> MakeMixer() const override { return inner_->MakeMixer(); }

  absl::Status Submit(const StepPlan& plan) override {
    if (submitted_ - collected_ == jobs_.size()) return absl::FailedPreconditionError("two plans are outstanding");
    Job& job = jobs_[submitted_ % jobs_.size()];
    handed_over_ = submitted_ > collected_ || plan.rows.size() >= kRowsWorthAThread;
    if (handed_over_) {
      job.plan = plan;
      Change([this] { ++submitted_; });
    } else {
      job.output = Run(plan, job);
      const std::lock_guard lock(mutex_);
      done_ = ++submitted_;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<StepOutput> Collect() override {
    if (submitted_ == collected_) return absl::FailedPreconditionError("no plan is outstanding");
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return done_ > collected_; });
    return jobs_[collected_++ % jobs_.size()].output;
  }

  absl::Status Snapshot(TrainingState& state) override { return inner_->Snapshot(state); }
  absl::Status Load(const TrainingState& state) override { return inner_->Load(state); }
  absl::Status ReadSlots(int32_t first, std::span<float> states) override { return inner_->ReadSlots(first, states); }
  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    return inner_->WriteSlots(first, states);
  }
  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    return inner_->ReadRows(table, rows, values);
  }
  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    return inner_->WriteRows(table, rows, values);
  }

 private:
  struct Job {
    StepPlan plan;
    std::vector<float> rows, windows;
    absl::StatusOr<StepOutput> output;
  };

  void Change(auto change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    changed_.notify_all();
  }

  absl::StatusOr<StepOutput> Run(const StepPlan& plan, Job& job) {
    TIDEMILL_RETURN_IF_ERROR(inner_->Submit(plan));
    TIDEMILL_ASSIGN_OR_RETURN(StepOutput output, inner_->Collect());
    job.rows.assign(output.row_outputs.begin(), output.row_outputs.end());
    job.windows.assign(output.window_outputs.begin(), output.window_outputs.end());
    output.row_outputs = job.rows;
    output.window_outputs = job.windows;
    return output;
  }

  // Null once it is to stop.
  Job* NextJob() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || done_ < submitted_; });
    return stopping_ ? nullptr : &jobs_[done_ % jobs_.size()];
  }

  void Work() {
    pthread_setname_np(pthread_self(), "network");
    while (Job* const job = NextJob()) {
      job->output = Run(job->plan, *job);
      Change([this] { ++done_; });
    }
  }

  std::unique_ptr<Backend> inner_;
  std::array<Job, 2> jobs_;
  bool handed_over_ = false;  // the last plan
  uint64_t collected_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t submitted_ = 0, done_ = 0;  // the first is written only by the caller
  bool stopping_ = false;
  std::thread thread_{&BackgroundBackend::Work, this};
};

}  // namespace

std::unique_ptr<Backend> InBackground(std::unique_ptr<Backend> inner) {
  return std::make_unique<BackgroundBackend>(std::move(inner));
}

}  // namespace tidemill
