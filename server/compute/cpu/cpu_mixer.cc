#include "compute/cpu/cpu_mixer.h"

#include <algorithm>
#include <cmath>

#include "compute/cpu/kernels/flush_denormals.h"
#include "compute/cpu/kernels/row_buffer.h"

namespace tidemill {
namespace {

// A matrix in someone else's memory, [rows, depth].
struct Strided {
  const float* first;
  size_t row_stride, depth_stride = 1;

  Strided Transposed() const { return {first, depth_stride, row_stride}; }
};

template <typename Item>
Strided RowsOf(const float* first) {
  return {first, sizeof(Item) / sizeof(float)};
}

class CpuMixer final : public Mixer {
  using W = MixerWeights;

 public:
  explicit CpuMixer(const cpu::Kernels& kernels) : kernels_(kernels) {}

  void Predict(const W& weights, std::span<const MixerOrigin> origins, std::span<const MixerStep> steps,
               std::span<MixerForecast> forecasts) override {
    const cpu::FlushDenormals flush;
    const float* const w = weights.values.data();
    const int count = static_cast<int>(origins.size()), rows = static_cast<int>(steps.size()), each = rows / count;
    Fit(rows);
    // An origin's share of the first layer is worked out once, and is then the bias of its steps.
    float* const shared = slopes_[0];
    Multiply(count, kOriginInputs, kMixerHidden, RowsOf<MixerOrigin>(origins[0].inputs.data()), w + W::kOfOrigin,
             shared);
    Multiply(rows, kStepInputs, kMixerHidden, RowsOf<MixerStep>(steps[0].inputs.data()), w + W::kOfStep, first_[0]);
    for (int origin = 0; origin < count; ++origin) {
      kernels_.add_scaled(w + W::kFirstBias, 1, kMixerHidden, slopes_[origin]);
      kernels_.rectify(each, slopes_[origin], nullptr, first_[origin * each]);
    }
    RunUpperLayers(w, rows);
    for (int origin = 0, row = 0; origin < count; ++origin, row += each) {
      kernels_.mix_steps(each, outputs_[row], w + W::kOutBias, origins[origin], &steps[row], &forecasts[row]);
    }
  }

  double Gradient(const W& weights, std::span<const MixerExample> examples, W& gradient) override {
    const cpu::FlushDenormals flush;
    const float* const w = weights.values.data();
    float* const g = gradient.values.data();
    const int rows = static_cast<int>(examples.size());
    Fit(rows);
    const Strided of_origin = RowsOf<MixerExample>(examples[0].origin.inputs.data());
    const Strided of_step = RowsOf<MixerExample>(examples[0].step.inputs.data());
    Multiply(rows, kOriginInputs, kMixerHidden, of_origin, w + W::kOfOrigin, first_[0]);
    Multiply(rows, kStepInputs, kMixerHidden, of_step, w + W::kOfStep, first_[0], /*accumulate=*/true);
    kernels_.rectify(rows, w + W::kFirstBias, nullptr, first_[0]);
    RunUpperLayers(w, rows);

    double loss = 0;
    std::fill_n(g + W::kOutBias, kMixerOutputs, 0.0F);
    for (int row = 0; row < rows; ++row) {
      loss += kernels_.mixer_loss(examples[row], examples[row].weight / static_cast<float>(rows), w + W::kOutBias,
                                  outputs_[row]);
      kernels_.add_scaled(outputs_[row], 1, kMixerOutputs, g + W::kOutBias);
    }
    Multiply(kMixerHidden, rows, kMixerOutputs, Hidden(second_).Transposed(), outputs_[0], g + W::kOut);
    Multiply(rows, kMixerOutputs, kMixerHidden, {outputs_[0], kMixerOutputs}, Transposed(w + W::kOut, kMixerOutputs),
             slopes_[0]);

    float* const of_second = second_[0];  // in place of its units
    kernels_.rectify_backward(rows, second_[0], first_[0], slopes_[0], of_second, g + W::kSecondBias);
    Multiply(kMixerHidden, rows, kMixerHidden, Hidden(first_).Transposed(), of_second, g + W::kSecond);
    Multiply(rows, kMixerHidden, kMixerHidden, Hidden(second_), Transposed(w + W::kSecond, kMixerHidden), slopes_[0],
             /*accumulate=*/true);

    kernels_.rectify_backward(rows, first_[0], nullptr, slopes_[0], slopes_[0], g + W::kFirstBias);
    Multiply(kOriginInputs, rows, kMixerHidden, of_origin.Transposed(), slopes_[0], g + W::kOfOrigin);
    Multiply(kStepInputs, rows, kMixerHidden, of_step.Transposed(), slopes_[0], g + W::kOfStep);
    return loss;
  }

  void Update(const W& gradient, const MixerUpdate& update, MixerTraining& training) override {
    const cpu::FlushDenormals flush;
    const float norm = std::sqrt(kernels_.sum_of_squares(gradient.values.data(), W::kSize));
    if (!std::isfinite(norm)) return;
    const Optimizer adam;
    const auto updates = static_cast<float>(++training.updates);
    kernels_.update(
        {.optimizer = adam,
         .gradient_scale = 1 / std::max(norm, 1.0F),
         .retained = 1 - update.learning_rate * update.weight_decay,
         .step_size = update.learning_rate / (1 - std::pow(adam.beta1, updates)),
         .second_scale = 1 / std::sqrt(1 - std::pow(adam.beta2, updates)),
         .averaging = update.averaging},
        {W::kSize, gradient.values.data(), training.weights.values.data(), training.first_moment.values.data(),
         training.second_moment.values.data(), training.averaged.values.data()});
  }

 private:
  static Strided Hidden(const cpu::Rows& rows) { return {rows[0], kMixerHidden}; }

  void Fit(int rows) {
    for (cpu::RowBuffer* buffer : {&first_, &second_, &slopes_}) buffer->Fit(rows, kMixerHidden);
    outputs_.Fit(rows, kMixerOutputs);
  }

  // c (+)= a b, where b and c are row-major and aligned.
  void Multiply(int rows, int depth, int columns, Strided a, const float* b, float* c, bool accumulate = false) const {
    const int panel = cpu::kPanelVectors * kernels_.lanes;
    const auto stride = static_cast<size_t>(columns);
    for (int column = 0; column < columns; column += panel) {
      kernels_.multiply({rows, depth, std::min(panel, columns - column), a.first, a.row_stride, a.depth_stride,
                         b + column, stride, c + column, stride, accumulate});
    }
  }

  void RunUpperLayers(const float* w, int rows) {
    Multiply(rows, kMixerHidden, kMixerHidden, Hidden(first_), w + W::kSecond, second_[0]);
    kernels_.rectify(rows, w + W::kSecondBias, first_[0], second_[0]);
    Multiply(rows, kMixerHidden, kMixerOutputs, Hidden(second_), w + W::kOut, outputs_[0]);
  }

  // Of a [kMixerHidden, columns] matrix, until the next call.
  const float* Transposed(const float* matrix, int columns) {
    kernels_.transpose(matrix, columns, kMixerHidden, columns, transposed_.at(0), kMixerHidden);
    return transposed_.at(0);
  }

  const cpu::Kernels kernels_;
  cpu::RowBuffer first_, second_, slopes_, outputs_;
  cpu::AlignedFloats transposed_{W::kHidden * W::kHidden};
};

}  // namespace

std::unique_ptr<Mixer> MakeCpuMixer(const cpu::Kernels& kernels) { return std::make_unique<CpuMixer>(kernels); }

}  // namespace tidemill
