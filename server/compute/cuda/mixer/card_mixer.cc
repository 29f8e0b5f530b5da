// The host's side of the mixer. A call is one copy in, with the weights, one or two kernels and one copy out.

#include "compute/cuda/mixer/card_mixer.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>

#include "compute/cuda/mixer/mixer_kernels.h"
#include "compute/cuda/runtime/runtime.h"

namespace tidemill::cuda {
namespace {

static_assert(mixer::kOfOrigin == kOriginInputs && mixer::kOfStep == kStepInputs && mixer::kHidden == kMixerHidden &&
              mixer::kOutputs == kMixerOutputs && mixer::kExpertCount == kExperts && mixer::kKinds == kOffsetKinds &&
              mixer::kKnotCount == kKnots && mixer::kMiddle == kMedianKnot);
static_assert(mixer::kGates == kGateOutputs && mixer::kMedianShift == kMedianOutput &&
              mixer::kMeanShift == kMeanOutput && mixer::kWidths == kWidthOutputs);
static_assert(mixer::kSecondLayer == MixerWeights::kSecond && mixer::kOutLayer == MixerWeights::kOut &&
              mixer::kWeights == MixerWeights::kSize);
static_assert(sizeof(mixer::Origin) == sizeof(MixerOrigin) && sizeof(mixer::Step) == sizeof(MixerStep) &&
              sizeof(mixer::Forecast) == sizeof(MixerForecast) && sizeof(mixer::Example) == sizeof(MixerExample));

// A larger call goes in pieces, which bounds the buffers at 8 MiB.
constexpr size_t kPiece = 8192;

mixer::Constants MixerConstants() {
  mixer::Constants constants{.largest_logit = kLargestLogit,
                             .largest_log_width = kLargestLogWidth,
                             .mean_share = kMeanShare,
                             .mean_delta = kMeanDelta};
  std::ranges::copy(kKnotLevels, constants.knot_levels);
  std::ranges::copy(kKnotShares, constants.knot_shares);
  std::ranges::copy(kUsualWidths, constants.usual_widths);
  return constants;
}

// A pinned buffer and its twin on the device.
class TwinBuffers {
 public:
  // What they hold is lost if they grow.
  absl::Status Fit(size_t bytes) {
    if (bytes <= bytes_) return absl::OkStatus();
    *this = {};
    TIDEMILL_CUDA_CALL(cudaMallocHost(host_.out(), std::bit_ceil(bytes)));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(device_, std::bit_ceil(bytes)));
    bytes_ = std::bit_ceil(bytes);
    return absl::OkStatus();
  }

  std::byte* host() const { return static_cast<std::byte*>(host_.get()); }
  template <typename T>
  T* device(size_t offset = 0) const {
    return reinterpret_cast<T*>(device_ + offset);
  }

 private:
  PinnedMemory host_;
  DeviceMemory memory_;
  std::byte* device_ = nullptr;
  size_t bytes_ = 0;
};

class CardMixer final : public GpuMixer {
 public:
  explicit CardMixer(int device) : device_(device) {}

  ~CardMixer() override {
    if (stream() == nullptr) return;
    cudaSetDevice(device_);
    cudaStreamSynchronize(stream());  // a call that failed may have left work there
  }

  absl::Status Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins,
                       std::span<const MixerStep> steps, std::span<MixerForecast> forecasts) override {
    const TraceRange range("tidemill: mix");
    for (size_t first = 0; first < steps.size(); first += kPiece) {
      const size_t count = std::min(kPiece, steps.size() - first), each = steps.size() / origins.size();
      const auto theirs = origins.subspan(first / each, (first + count - 1) / each - first / each + 1);
      const size_t out_bytes = count * sizeof(MixerForecast);
      TIDEMILL_RETURN_IF_ERROR(
          Send(weights, std::as_bytes(theirs), std::as_bytes(steps.subspan(first, count)), out_bytes));
      const mixer::PredictPass pass{.constants = constants_,
                                    .weights = in_.device<float>(),
                                    .origins = in_.device<mixer::Origin>(sizeof(weights)),
                                    .steps = in_.device<mixer::Step>(sizeof(weights) + theirs.size_bytes()),
                                    .count = static_cast<int>(count),
                                    .each = static_cast<int>(each),
                                    .skipped = static_cast<int>(first % each),
                                    .forecasts = out_.device<mixer::Forecast>()};
      TIDEMILL_CUDA_CALL(LaunchPredict(pass, stream()));
      TIDEMILL_RETURN_IF_ERROR(Receive(out_bytes));
      std::memcpy(&forecasts[first], out_.host(), out_bytes);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                                  MixerWeights& gradient) override {
    const TraceRange range("tidemill: train the mixer");
    double loss = 0;
    gradient.values.fill(0);
    for (size_t first = 0; first < examples.size(); first += kPiece) {
      const auto piece = examples.subspan(first, std::min(kPiece, examples.size() - first));
      TIDEMILL_RETURN_IF_ERROR(Send(weights, std::as_bytes(piece), {}, sizeof(mixer::Sums)));
      if (parts_ == nullptr) TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(parts_, mixer::kMostParts));
      const mixer::GradientPass pass{.constants = constants_,
                                     .weights = in_.device<float>(),
                                     .examples = in_.device<mixer::Example>(sizeof(weights)),
                                     .count = static_cast<int>(piece.size()),
                                     .scale = 1 / static_cast<float>(examples.size()),
                                     .parts = parts_,
                                     .total = out_.device<mixer::Sums>()};
      TIDEMILL_CUDA_CALL(LaunchGradient(pass, stream()));
      TIDEMILL_RETURN_IF_ERROR(Receive(sizeof(mixer::Sums)));
      const auto& total = *reinterpret_cast<const mixer::Sums*>(out_.host());
      for (size_t i = 0; i < MixerWeights::kSize; ++i) gradient.values[i] += total.gradient[i];
      loss += total.loss;
    }
    return loss;
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }

  // Copies the three in, end to end, and makes room for the answer.
  absl::Status Send(const MixerWeights& weights, std::span<const std::byte> first, std::span<const std::byte> second,
                    size_t out_bytes) {
    TIDEMILL_CUDA_CALL(cudaSetDevice(device_));
    if (stream() == nullptr) TIDEMILL_CUDA_CALL(cudaStreamCreateWithFlags(stream_.out(), cudaStreamNonBlocking));
    const size_t bytes = sizeof(weights) + first.size() + second.size();
    TIDEMILL_RETURN_IF_ERROR(in_.Fit(bytes));
    TIDEMILL_RETURN_IF_ERROR(out_.Fit(out_bytes));
    std::memcpy(in_.host(), &weights, sizeof(weights));
    std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), in_.host() + sizeof(weights)));
    TIDEMILL_CUDA_CALL(cudaMemcpyAsync(in_.device<std::byte>(), in_.host(), bytes, cudaMemcpyHostToDevice, stream()));
    return absl::OkStatus();
  }

  absl::Status Receive(size_t bytes) {
    return CopyNow(out_.host(), out_.device<std::byte>(), bytes, cudaMemcpyDeviceToHost, stream());
  }

  const int device_;
  const mixer::Constants constants_ = MixerConstants();
  Stream stream_;
  TwinBuffers in_, out_;
  DeviceMemory memory_;
  mixer::Sums* parts_ = nullptr;
};

}  // namespace

std::unique_ptr<GpuMixer> MakeCardMixer(int device) { return std::make_unique<CardMixer>(device); }

}  // namespace tidemill::cuda
