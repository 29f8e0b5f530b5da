// The LSTM cell, element by element. kernels.cc includes this once for each instruction set, after vector-inl.h.

#include <hwy/highway.h>

#include "compute/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tidemill::cpu::HWY_NAMESPACE {

// Two passes, because tanh(c) must wait for the gates: in one loop the processor runs out of other work to overlap.
inline void CellForward(const CellRows& rows) {
  const CellRows cells = rows;
  for (int row = 0; row < cells.rows; ++row) {
    float* gates = cells.gates + row * cells.gate_stride;
    for (int at = row * cells.units; at < (row + 1) * cells.units; at += kLanes, gates += 4 * kLanes) {
      const Vector i = Sigmoid(hn::Load(kFloats, gates));
      const Vector f = Sigmoid(hn::Load(kFloats, gates + kLanes));
      const Vector g = Tanh(hn::Load(kFloats, gates + 2 * kLanes));
      hn::Store(i, kFloats, gates);
      hn::Store(f, kFloats, gates + kLanes);
      hn::Store(g, kFloats, gates + 2 * kLanes);
      hn::Store(hn::MulAdd(f, hn::Load(kFloats, cells.c_before + at), hn::Mul(i, g)), kFloats, cells.c + at);
    }
  }
  for (int row = 0; row < cells.rows; ++row) {
    float* gates = cells.gates + row * cells.gate_stride;
    float* h = cells.h + row * cells.h_stride;
    for (int at = row * cells.units; at < (row + 1) * cells.units; at += kLanes, gates += 4 * kLanes, h += kLanes) {
      const Vector o = Sigmoid(hn::Load(kFloats, gates + 3 * kLanes));
      const Vector tanh_c = Tanh(hn::Load(kFloats, cells.c + at));
      hn::Store(o, kFloats, gates + 3 * kLanes);
      hn::Store(tanh_c, kFloats, cells.tanh_c + at);
      hn::Store(hn::Mul(o, tanh_c), kFloats, h);
    }
  }
}

inline void CellBackward(const CellRows& rows, const float* HWY_RESTRICT dh, float* HWY_RESTRICT dc) {
  const CellRows cells = rows;
  const Vector one = Splat(1);
  for (int row = 0; row < cells.rows; ++row) {
    float* gates = cells.gates + row * cells.gate_stride;
    for (int at = row * cells.units; at < (row + 1) * cells.units; at += kLanes, gates += 4 * kLanes) {
      const Vector i = hn::Load(kFloats, gates);
      const Vector f = hn::Load(kFloats, gates + kLanes);
      const Vector g = hn::Load(kFloats, gates + 2 * kLanes);
      const Vector o = hn::Load(kFloats, gates + 3 * kLanes);
      const Vector tanh_c = hn::Load(kFloats, cells.tanh_c + at);
      const Vector dh_o = hn::Mul(hn::Load(kFloats, dh + at), o);
      const Vector dc_now = hn::MulAdd(dh_o, hn::NegMulAdd(tanh_c, tanh_c, one), hn::Load(kFloats, dc + at));
      const Vector dc_i = hn::Mul(dc_now, i);
      const Vector dc_f = hn::Mul(dc_now, f);
      hn::Store(hn::Mul(dc_i, hn::Mul(g, hn::Sub(one, i))), kFloats, gates);
      hn::Store(hn::Mul(dc_f, hn::Mul(hn::Load(kFloats, cells.c_before + at), hn::Sub(one, f))), kFloats,
                gates + kLanes);
      hn::Store(hn::Mul(dc_i, hn::NegMulAdd(g, g, one)), kFloats, gates + 2 * kLanes);
      hn::Store(hn::Mul(dh_o, hn::Mul(tanh_c, hn::Sub(one, o))), kFloats, gates + 3 * kLanes);
      hn::Store(dc_f, kFloats, dc + at);
    }
  }
}

}  // namespace tidemill::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
