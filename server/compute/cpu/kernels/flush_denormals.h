#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tidemill::cpu {

// While it lives, its thread rounds to nearest, traps on nothing and treats denormal numbers as 0. Fading gradients
// and moments pass through that range, where many processors are tens of times slower.
class FlushDenormals {
 public:
  FlushDenormals() : callers_(Get()) { Set(kMode); }
  ~FlushDenormals() { Set(callers_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kMode = _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | 0x40;  // the last: denormals are zero
  static uint64_t Get() { return _mm_getcsr(); }
  static void Set(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kMode = 1 << 24;  // FPCR.FZ
  static uint64_t Get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kMode = 0;
  static uint64_t Get() { return 0; }
  static void Set(uint64_t) {}
#endif

  uint64_t callers_;
};

}  // namespace tidemill::cpu
