#include "pipeline/model_runtime.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "learn/fleet/survey.h"

namespace tidemill {
namespace {

constexpr int kMostOpenQueries = 1024;
constexpr Nanos kSurveySlice = kMillisecond;

}  // namespace

ModelRuntime::ModelRuntime(Model& model, const LearnerOptions& options, const BatchOptions& batch,
                           std::unique_ptr<Learner> learner, uint64_t position, SampleLog& log, Doorbell& doorbell)
    : shed_(options.training.shed),
      log_(log),
      histories_(options.schema),
      batches_(options.schema),
      clock_(model, options),
      delivery_(options.schema.model, log, [this] { Leave(); }),
      worker_(options.schema.model, Prepared(std::move(learner)), position, batch, log, doorbell, delivery_) {}

std::unique_ptr<Learner> ModelRuntime::Prepared(std::unique_ptr<Learner> learner) const {
  if (shed_) learner->PutOffRehearsal();
  // Only a learner that has failed refuses them, and the worker finds that out.
  if (const std::optional<DeviceLimits> noted = limits()) learner->SetLimits(*noted).IgnoreError();
  return learner;
}

void ModelRuntime::NoteLimits(const DeviceLimits& limits) {
  const std::lock_guard lock(limits_mutex_);
  limits_ = limits;
}

std::optional<DeviceLimits> ModelRuntime::limits() const {
  const std::lock_guard lock(limits_mutex_);
  return limits_;
}

absl::Status ModelRuntime::EnterQuery() {
  absl::Status entered = ++open_queries_ > kMostOpenQueries
                             ? absl::ResourceExhaustedError("too many queries are waiting; try again later")
                             : Enter();
  if (!entered.ok()) --open_queries_;
  return entered;
}

void ModelRuntime::LeaveQuery() {
  --open_queries_;
  Leave();
}

template <typename Answer, typename Question>
void ModelRuntime::Ask(std::function<void(absl::StatusOr<Answer>)> done, Question question) {
  if (const absl::Status entered = EnterQuery(); !entered.ok()) return done(entered);
  auto answer = std::make_shared<Answer>();
  worker_.Ask(
      {[answer, question = std::move(question)](Learner& learner) mutable { return question(learner, *answer); },
       [this, answer, done = std::move(done)](const absl::Status& status) {
         --open_queries_;  // delivery calls Leave
         done(status.ok() ? absl::StatusOr<Answer>(std::move(*answer)) : status);
       }});
}

void ModelRuntime::Predict(std::string device, std::vector<Sample> history, int top_k, std::vector<KnownValues> what_if,
                           Model::PredictionCallback done) {
  auto question = [this, device = std::move(device), history = std::move(history), top_k, what_if = std::move(what_if),
                   progress = HistoryProgress()](Streaming& learner, Result& answer) mutable -> absl::StatusOr<bool> {
    if (history.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(answer, learner.Predict(device, history, top_k, what_if));
      return true;
    }
    const Nanos began = SteadyTime();
    const size_t count = histories_.Cut(std::span(history).subspan(progress.samples));
    TIDEMILL_ASSIGN_OR_RETURN(auto result, learner.PredictInSteps(device, history, top_k, what_if, count, progress));
    histories_.NoteTime(SteadyTime() - began);
    if (!result) return false;
    answer = *std::move(result);
    return true;
  };
  Ask<Result>(std::move(done), std::move(question));
}

void ModelRuntime::PredictBatch(std::vector<Sample> samples, int top_k, Model::BatchCallback done) {
  auto question = [this, samples = std::move(samples), top_k](Batches& learner,
                                                              Reusable<Result>& answer) -> absl::StatusOr<bool> {
    if (answer.empty()) TIDEMILL_RETURN_IF_ERROR(learner.CheckBatch(samples, top_k));
    const Nanos began = SteadyTime();
    const auto rest = std::span(samples).subspan(answer.size());
    Reusable<Result> results;
    TIDEMILL_RETURN_IF_ERROR(learner.PredictBatch(rest.first(batches_.Cut(rest)), top_k, results));
    batches_.NoteTime(SteadyTime() - began);
    for (Result& result : results) answer.Add() = std::move(result);
    return answer.size() == samples.size();
  };
  Ask<Reusable<Result>>(std::move(done), std::move(question));
}

void ModelRuntime::TakeSurvey(const Survey& survey, DeviceFilter own, Model::SurveyCallback done) {
  if (++open_surveys_ > kMostOpenSurveys) {
    --open_surveys_;
    return done(TooManySurveys());
  }
  auto question = [this, progress = SurveyProgress{.survey = survey, .own = std::move(own)}](
                      Surveying& learner, FleetFindings& answer) mutable -> absl::StatusOr<bool> {
    if (stopping_) return absl::UnavailableError("the service is stopping");  // a large sum would hold that up
    TIDEMILL_ASSIGN_OR_RETURN(const bool whole, learner.ContinueSurvey(SteadyTime() + kSurveySlice, progress));
    if (whole) answer = std::move(progress.findings);
    return whole;
  };
  Ask<FleetFindings>(
      [this, done = std::move(done)](absl::StatusOr<FleetFindings> findings) {
        --open_surveys_;
        done(std::move(findings));
      },
      std::move(question));
}

absl::Status ModelRuntime::WithOpenIncidents(const std::function<void(std::vector<Incident>)>& use) {
  std::vector<Incident> open;
  std::future<void> used;
  TIDEMILL_RETURN_IF_ERROR(worker_.Use([&](Watching& learner) -> absl::Status {
    TIDEMILL_ASSIGN_OR_RETURN(open, learner.OpenIncidents());
    std::vector<Incident> records;  // which no command has carried off, such as those of a catching up in Open
    learner.TakeIncidents(records);
    used = delivery_.InTurn(std::move(records), [&] { use(std::move(open)); });
    return absl::OkStatus();
  }));
  used.wait();
  return absl::OkStatus();
}

ModelStatus ModelRuntime::status() const {
  ModelStatus status = worker_.status();
  delivery_.ReadStatus(status);
  status.queue_depth = log_.depth();
  if (const std::optional<DeviceLimits> noted = limits()) {
    const uint64_t most = std::min(noted->max_devices, noted->affordable);
    status.learner.room_for_devices = most - std::min(most, status.learner.devices);
  }
  return status;
}

bool ModelRuntime::BeginStop() {
  if (stopping_.exchange(true)) return false;
  worker_.Hurry();
  clock_.Stop();
  return true;
}

void ModelRuntime::AwaitIdle() {
  while (open_ > 0) all_done_.Wait();
}

}  // namespace tidemill
