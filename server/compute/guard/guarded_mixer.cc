#include "compute/guard/guarded_mixer.h"

#include <utility>

#include "compute/cpu/cpu_mixer.h"

namespace tidemill {
namespace {

class GuardedMixer final : public Mixer {
 public:
  GuardedMixer(std::unique_ptr<GpuMixer> gpu, std::shared_ptr<CardFailure> failure)
      : gpu_(std::move(gpu)), failure_(std::move(failure)) {}

  size_t preferred_batch() const override {
    return failure_->happened() ? cpu_->preferred_batch() : 8 * kLeastStepsForGpu;
  }

  void Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins, std::span<const MixerStep> steps,
               std::span<MixerForecast> forecasts) override {
    if (OnGpu() && steps.size() >= kLeastStepsForGpu && Went(gpu_->Predict(weights, origins, steps, forecasts))) return;
    cpu_->Predict(weights, origins, steps, forecasts);
  }

  double Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                  MixerWeights& gradient) override {
    if (OnGpu() && examples.size() >= kLeastExamplesForGpu) {
      const absl::StatusOr<double> loss = gpu_->Gradient(weights, examples, gradient);
      if (Went(loss.status())) return *loss;
    }
    return cpu_->Gradient(weights, examples, gradient);
  }

  // Its five arrays are the caller's, and would take longer to copy than to update.
  void Update(const MixerWeights& gradient, const MixerUpdate& update, MixerTraining& training) override {
    cpu_->Update(gradient, update, training);
  }

 private:
  bool OnGpu() {
    if (failure_->happened()) gpu_.reset();
    return gpu_ != nullptr;
  }

  bool Went(const absl::Status& status) {
    if (!status.ok()) failure_->Record(status);
    return status.ok();
  }

  std::unique_ptr<GpuMixer> gpu_;
  const std::shared_ptr<CardFailure> failure_;
  const std::unique_ptr<Mixer> cpu_ = MakeCpuMixer();
};

}  // namespace

std::unique_ptr<Mixer> MakeGuardedMixer(std::unique_ptr<GpuMixer> gpu, std::shared_ptr<CardFailure> failure) {
  return std::make_unique<GuardedMixer>(std::move(gpu), std::move(failure));
}

}  // namespace tidemill
