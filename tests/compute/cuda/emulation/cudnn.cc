// Plain loops in place of cuDNN. They test the engine's own work: shapes, order, buffers and where weights
// go. They follow our reading of NVIDIA's manuals, so they cannot show that reading to be right.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/compute/cuda/emulation/card.h"
#include "tests/compute/cuda/emulation/internal.h"

using namespace emulation;

struct EmulatedHandle {
  cudaStream_t stream = nullptr;
};

struct EmulatedShape {
  std::array<int, 3> sizes{};
};

// The weights lie in another order than ours, with gaps, so that only offsets that were asked for can be right.
struct EmulatedLstm {
  int inputs = 0, hidden = 0, layers = 0;
  bool persistent = false;
  int bits = 23;  // of a factor, after its first

  int Columns(int layer, int id) const { return layer == 0 && id < 4 ? inputs : hidden; }
  size_t Stride() const { return static_cast<size_t>(hidden) * (1 + std::max(inputs, hidden)) + 3; }
  size_t Bias(int layer, int id) const { return ((7 - id) * layers + layer) * Stride(); }
  size_t Matrix(int layer, int id) const { return Bias(layer, id) + hidden; }
  size_t WeightBytes() const { return 8 * layers * Stride() * sizeof(float); }
};

namespace {

// What the reserve space holds for each layer, step, sequence and unit.
struct Unit {
  float gates[4];  // after the backward pass, the gradients of their arguments
  float hidden, cell;
};

// The work space, likewise.
struct Flow {
  float hidden, cell;
};

float Sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// The arguments that the three passes share.
struct Pass {
  EmulatedLstm lstm;
  int steps, batch;
  const int32_t* lengths;
  const float* hx;
  Unit* units;
  Flow* flows;

  size_t Count() const { return static_cast<size_t>(lstm.layers) * steps * batch * lstm.hidden; }
  size_t At(int layer, int step, int b) const { return ((layer * steps + step) * batch + b) * size_t{1} * lstm.hidden; }
  size_t First(int layer, int b) const { return (layer * batch + b) * size_t{1} * lstm.hidden; }

  // Number `k` of the vector that matrix `id` multiplies.
  float Operand(const float* x, int layer, int step, int b, int id, int k) const {
    if (id >= 4) return step == 0 ? hx[First(layer, b) + k] : units[At(layer, step - 1, b) + k].hidden;
    return layer == 0 ? x[(step * batch + b) * lstm.inputs + k] : units[At(layer - 1, step, b) + k].hidden;
  }

  // Calls `visit(layer, step, sequence, unit)` in the order of the forward pass, or in its reverse.
  template <typename Visit>
  void ForEachUnit(bool reverse, Visit visit) const {
    Require(std::count(lengths, lengths + batch, steps) == batch, "the device's lengths must match the descriptor's");
    for (size_t i = 0; i < Count(); ++i) {
      const auto index = static_cast<int>(reverse ? Count() - 1 - i : i);
      const int row = index / lstm.hidden;
      visit(row / batch / steps, row / batch % steps, row % batch, index % lstm.hidden);
    }
  }
};

Pass CheckedPass(const EmulatedLstm& lstm, const int32_t* lengths, const EmulatedShape& x, const EmulatedShape& y,
                 const EmulatedShape& h, const void* hx, size_t weight_bytes, const void* weights, size_t work_bytes,
                 void* work, size_t reserve_bytes, void* reserve) {
  const auto [steps, batch, inputs] = x.sizes;
  const Pass pass{lstm,
                  steps,
                  batch,
                  lengths,
                  static_cast<const float*>(hx),
                  static_cast<Unit*>(reserve),
                  static_cast<Flow*>(work)};
  Require(inputs == lstm.inputs && y.sizes == std::array{steps, batch, lstm.hidden} &&
              h.sizes == std::array{lstm.layers, batch, lstm.hidden},
          "cuDNN's descriptors must agree");
  Require(weight_bytes >= lstm.WeightBytes() && work_bytes >= pass.Count() * sizeof(Flow) &&
              reserve_bytes >= pass.Count() * sizeof(Unit),
          "cuDNN's buffers must be as large as it asked");
  Require(OnDevice(lengths, batch * sizeof(int32_t)) && OnDevice(weights, weight_bytes) && OnDevice(work, work_bytes) &&
              OnDevice(reserve, reserve_bytes),
          "cuDNN's buffers must be on the device");
  return pass;
}

template <typename Action>
cudnnStatus_t Cudnn(Action action) {
  const auto lock = LockCard();
  if (Faulted()) return CUDNN_STATUS_EXECUTION_FAILED;
  action();
  return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t Destroy(T* object) {
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

size_t cudnnGetVersion() { return 90000; }
const char* cudnnGetErrorString(cudnnStatus_t) { return "injected fault"; }
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  WaitForWholeCard();
  return Cudnn([&] { *handle = new EmulatedHandle; });
}
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return Cudnn([&] { *tensor = new EmulatedShape; });
}
cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* lstm) {
  return Cudnn([&] { *lstm = new EmulatedLstm; });
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  WaitForWholeCard();
  return Destroy(handle);
}
cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t* data) { return cudnnCreateTensorDescriptor(data); }
cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t* dropout) {
  return cudnnCreateTensorDescriptor(dropout);
}
cudnnStatus_t cudnnDestroyRNNDataDescriptor(cudnnRNNDataDescriptor_t data) { return Destroy(data); }
cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t dropout) { return Destroy(dropout); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) { return Destroy(tensor); }
cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t lstm) { return Destroy(lstm); }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return Cudnn([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t, int rank, const int* sizes,
                                         const int* strides) {
  Require(rank == 3 && strides[0] == sizes[1] * sizes[2] && strides[1] == sizes[2] && strides[2] == 1,
          "a state tensor must be fully packed");
  return Cudnn([&] { tensor->sizes = {sizes[0], sizes[1], sizes[2]}; });
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t, cudnnRNNDataLayout_t, int steps,
                                        int batch, int width, const int* lengths, void*) {
  Require(std::count(lengths, lengths + batch, steps) == batch, "only full sequences are emulated");
  return Cudnn([&] { data->sizes = {steps, batch, width}; });
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t, cudnnHandle_t, float dropout, void*, size_t,
                                        unsigned long long) {
  return Cudnn([&] { Require(dropout == 0, "dropout is not emulated"); });
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t lstm, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t,
                                       cudnnRNNBiasMode_t, cudnnDirectionMode_t, cudnnRNNInputMode_t, cudnnDataType_t,
                                       cudnnDataType_t, cudnnMathType_t math, int inputs, int hidden, int projSize,
                                       int layers, cudnnDropoutDescriptor_t, EmulatedRnnFlags) {
  Require(projSize == hidden, "projections are not emulated");
  return Cudnn([&] {
    *lstm = {inputs, hidden, layers, algorithm != CUDNN_RNN_ALGO_STANDARD, math == CUDNN_FMA_MATH ? 23 : 10};
  });
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t lstm, size_t* bytes) {
  return Cudnn([&] { *bytes = lstm->WeightBytes(); });
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t lstm, int layer, size_t weight_bytes,
                                      const void* weights, int id, cudnnTensorDescriptor_t, void** matrix,
                                      cudnnTensorDescriptor_t, void** bias) {
  Require(layer < lstm->layers && id < 8 && weight_bytes >= lstm->WeightBytes(), "cuDNN has no such weights");
  auto* const base = static_cast<float*>(const_cast<void*>(weights));
  return Cudnn([&] {
    *matrix = base + lstm->Matrix(layer, id);
    *bias = base + lstm->Bias(layer, id);
  });
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t lstm, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t x_shape, size_t* work_bytes, size_t* reserve_bytes) {
  const size_t count = Pass{*lstm, x_shape->sizes[0], x_shape->sizes[1]}.Count();
  return Cudnn([&] {
    *work_bytes = count * sizeof(Flow);
    *reserve_bytes = count * sizeof(Unit);
  });
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t lstm, cudnnForwardMode_t,
                              const int32_t* lengths, cudnnRNNDataDescriptor_t x_shape, const void* x,
                              cudnnRNNDataDescriptor_t y_shape, void* y, cudnnTensorDescriptor_t h_shape,
                              const void* hx, std::nullptr_t, cudnnTensorDescriptor_t c_shape, const void* cx,
                              std::nullptr_t, size_t weight_bytes, const void* weights, size_t work_bytes, void* work,
                              size_t reserve_bytes, void* reserve) {
  Require(c_shape->sizes == h_shape->sizes, "h and c must have one shape");
  const Pass pass = CheckedPass(*lstm, lengths, *x_shape, *y_shape, *h_shape, hx, weight_bytes, weights, work_bytes,
                                work, reserve_bytes, reserve);
  if (lstm->persistent && (!card.has_persistent_lstm || lstm->hidden > 192)) return CUDNN_STATUS_NOT_SUPPORTED;
  const auto step_unit = [=, w = static_cast<const float*>(weights)](int layer, int step, int b, int j) {
    float sums[4] = {};
    for (int id = 0; id < 8; ++id) {
      const int columns = pass.lstm.Columns(layer, id);
      const float* const row = w + pass.lstm.Matrix(layer, id) + j * columns;
      float sum = w[pass.lstm.Bias(layer, id) + j];
      for (int k = 0; k < columns; ++k)
        sum += Rounded(row[k], pass.lstm.bits) *
               Rounded(pass.Operand(static_cast<const float*>(x), layer, step, b, id, k), pass.lstm.bits);
      sums[id % 4] += sum;
    }
    const float i = Sigmoid(sums[0]), f = Sigmoid(sums[1]), g = std::tanh(sums[2]), o = Sigmoid(sums[3]);
    const float before = step == 0 ? static_cast<const float*>(cx)[pass.First(layer, b) + j]
                                   : pass.units[pass.At(layer, step - 1, b) + j].cell;
    const float cell = f * before + i * g, hidden = o * std::tanh(cell);
    pass.units[pass.At(layer, step, b) + j] = {{i, f, g, o}, hidden, cell};
    if (layer == pass.lstm.layers - 1) static_cast<float*>(y)[pass.At(0, step, b) + j] = hidden;
  };
  return Cudnn([&] { Enqueue(handle->stream, [=] { pass.ForEachUnit(false, step_unit); }); });
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t lstm, const int32_t* lengths,
                                      cudnnRNNDataDescriptor_t y_shape, const void*, const void* dy,
                                      cudnnRNNDataDescriptor_t x_shape, void* dx, cudnnTensorDescriptor_t h_shape,
                                      const void* hx, std::nullptr_t, std::nullptr_t, cudnnTensorDescriptor_t c_shape,
                                      const void* cx, std::nullptr_t, std::nullptr_t, size_t weight_bytes,
                                      const void* weights, size_t work_bytes, void* work, size_t reserve_bytes,
                                      void* reserve) {
  Require(c_shape->sizes == h_shape->sizes, "h and c must have one shape");
  const Pass pass = CheckedPass(*lstm, lengths, *x_shape, *y_shape, *h_shape, hx, weight_bytes, weights, work_bytes,
                                work, reserve_bytes, reserve);
  if (lstm->persistent && lstm->hidden > 128) return CUDNN_STATUS_NOT_SUPPORTED;
  auto* const input_gradient = static_cast<float*>(dx);
  const auto step_unit = [=, w = static_cast<const float*>(weights)](int layer, int step, int b, int j) {
    Unit& unit = pass.units[pass.At(layer, step, b) + j];
    const Flow flow = pass.flows[pass.At(layer, step, b) + j];
    const auto [i, f, g, o] = unit.gates;
    const float before = step == 0 ? static_cast<const float*>(cx)[pass.First(layer, b) + j]
                                   : pass.units[pass.At(layer, step - 1, b) + j].cell;
    const float dh =
        flow.hidden + (layer == pass.lstm.layers - 1 ? static_cast<const float*>(dy)[pass.At(0, step, b) + j] : 0);
    const float squashed = std::tanh(unit.cell), dc = flow.cell + dh * o * (1 - squashed * squashed);
    unit = {{dc * g * i * (1 - i), dc * before * f * (1 - f), dc * i * (1 - g * g), dh * squashed * o * (1 - o)},
            unit.hidden,
            unit.cell};
    if (step > 0) pass.flows[pass.At(layer, step - 1, b) + j].cell = dc * f;
    for (int id = 0; id < (step > 0 ? 8 : 4); ++id) {
      const int columns = pass.lstm.Columns(layer, id);
      for (int k = 0; k < columns; ++k) {
        float& sum = id >= 4     ? pass.flows[pass.At(layer, step - 1, b) + k].hidden
                     : layer > 0 ? pass.flows[pass.At(layer - 1, step, b) + k].hidden
                                 : input_gradient[(step * pass.batch + b) * columns + k];
        sum += unit.gates[id % 4] * w[pass.lstm.Matrix(layer, id) + j * columns + k];
      }
    }
  };
  return Cudnn([&] {
    Enqueue(handle->stream, [=] {
      std::fill_n(pass.flows, pass.Count(), Flow{});
      std::fill_n(input_gradient, pass.steps * pass.batch * pass.lstm.inputs, 0.0F);
      pass.ForEachUnit(true, step_unit);
    });
  });
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t lstm, cudnnWgradMode_t,
                                         const int32_t* lengths, cudnnRNNDataDescriptor_t x_shape, const void* x,
                                         cudnnTensorDescriptor_t h_shape, const void* hx,
                                         cudnnRNNDataDescriptor_t y_shape, const void*, size_t weight_bytes,
                                         void* gradient, size_t work_bytes, void* work, size_t reserve_bytes,
                                         void* reserve) {
  const Pass pass = CheckedPass(*lstm, lengths, *x_shape, *y_shape, *h_shape, hx, weight_bytes, gradient, work_bytes,
                                work, reserve_bytes, reserve);
  const auto add_unit = [=, dw = static_cast<float*>(gradient)](int layer, int step, int b, int j) {
    for (int id = 0; id < 8; ++id) {
      const float slope = pass.units[pass.At(layer, step, b) + j].gates[id % 4];
      const int columns = pass.lstm.Columns(layer, id);
      float* const row = dw + pass.lstm.Matrix(layer, id) + j * columns;
      dw[pass.lstm.Bias(layer, id) + j] += slope;
      for (int k = 0; k < columns; ++k)
        row[k] += slope * pass.Operand(static_cast<const float*>(x), layer, step, b, id, k);
    }
  };
  return Cudnn([&] { Enqueue(handle->stream, [=] { pass.ForEachUnit(false, add_unit); }); });
}
