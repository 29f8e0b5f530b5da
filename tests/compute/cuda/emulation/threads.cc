// A block's threads, as fibres that yield at each barrier and shuffle.

#include <ucontext.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "tests/compute/cuda/emulation/internal.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
namespace {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;

struct Stop {
  enum class Kind { kFinished, kBarrier, kShuffle } kind = Kind::kFinished;
  int line = 0;

  bool operator==(const Stop&) const = default;
};

using JumpBuffer = std::array<void*, 5>;

struct Fibre {
  JumpBuffer resume{};
  Stop stop;
  bool started = false;
  int shuffles = 0;
};

std::array<Fibre, kMaxThreads> fibres;
// The odd size keeps the stacks' tops out of each other's cache sets.
alignas(64) char stacks[kMaxThreads][64 * 1024 + 576];
JumpBuffer scheduler;
const std::function<void()>* kernel;
void* shared_memory;
unsigned last_lane;  // of the running warp, in the order in which it runs
// Two sides: a lane offers its next value while later lanes have yet to take this one.
uint64_t offered[2][kWarp];

// swapcontext makes a system call each time, and a step of training switches a million times.
// `noipa` keeps callers from counting on registers that these functions seem to leave alone.
[[gnu::noipa, gnu::no_sanitize_address]] void Jump(JumpBuffer& to) { __builtin_longjmp(to.data(), 1); }

// These never return, so AddressSanitizer's marks around their variables would stay on a fibre's stack.
[[gnu::no_sanitize_address]] void Start(unsigned thread);

[[gnu::no_sanitize_address]] void Enter(unsigned thread) {
  threadIdx.x = thread;
  if (!fibres[thread].started) Start(thread);
  Jump(fibres[thread].resume);
}

// Hands over to the warp's next lane, and only from its last to the scheduler, which halves the switches.
[[gnu::noipa]] void Yield(Stop stop) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.stop = stop;
  if (__builtin_setjmp(fibre.resume.data()) != 0) return;
  if (threadIdx.x == last_lane) Jump(scheduler);
  Enter(last_lane > threadIdx.x ? threadIdx.x + 1 : threadIdx.x - 1);
}

void FibreMain() {
  while (true) {
    (*kernel)();
    Yield({Stop::Kind::kFinished});
  }
}

[[gnu::noipa, gnu::no_sanitize_address]] void Start(unsigned thread) {
  static ucontext_t context;
  fibres[thread].started = true;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks[thread], .ss_size = sizeof stacks[thread]};
  makecontext(&context, FibreMain, 0);
  setcontext(&context);
}

[[gnu::noipa]] void ResumeLanes(unsigned first, unsigned last) {
  last_lane = last;
  if (__builtin_setjmp(scheduler.data()) == 0) Enter(first);
}

unsigned InOrder(unsigned index, unsigned count, bool backwards) { return backwards ? count - 1 - index : index; }

// Runs a warp up to its next barrier, or its end.
Stop RunWarp(unsigned first, bool backwards) {
  while (true) {
    ResumeLanes(first + InOrder(0, kWarp, backwards), first + InOrder(kWarp - 1, kWarp, backwards));
    const Stop stop = fibres[first].stop;
    for (unsigned lane = 1; lane < kWarp; ++lane) {
      Require(fibres[first + lane].stop == stop, "a warp's threads must reach the same shuffle or barrier");
    }
    if (stop.kind != Stop::Kind::kShuffle) return stop;
  }
}

void RunBlock(bool backwards) {
  const unsigned warps = blockDim.x / kWarp;
  for (Stop stop = {Stop::Kind::kBarrier}; stop.kind != Stop::Kind::kFinished;) {
    stop = RunWarp(InOrder(0, warps, backwards) * kWarp, backwards);
    for (unsigned warp = 1; warp < warps; ++warp) {
      Require(RunWarp(InOrder(warp, warps, backwards) * kWarp, backwards) == stop,
              "a block's warps must reach the same barrier");
    }
  }
}

}  // namespace

void* SharedMemory() { return shared_memory; }

void Barrier(int line) { Yield({Stop::Kind::kBarrier, line}); }

uint64_t Exchange(uint64_t bits, unsigned mask, unsigned source_lane, int line) {
  Require(mask == 0xffffffffU && source_lane < kWarp, "only shuffles of a whole warp are emulated");
  const int side = fibres[threadIdx.x].shuffles ^= 1;
  offered[side][threadIdx.x % kWarp] = bits;
  Yield({Stop::Kind::kShuffle, line});
  return offered[side][source_lane];
}

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  Require(config.blockDim.x % kWarp == 0 && config.blockDim.y == 1, "only blocks of whole warps are emulated");
  // Threads and blocks run forwards or backwards by a coin that falls the same way on every run. A race whose outcome
  // is right in one order is wrong in the other.
  static uint32_t coin = 1;
  const auto toss = [] { return (coin = coin * 1664525 + 1013904223) >> 31 != 0; };
  kernel = &thread;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  shared_memory = std::malloc(config.dynamicSmemBytes);  // exactly, for AddressSanitizer to guard
  const unsigned blocks = gridDim.x * gridDim.y;
  const bool backwards = toss();
  for (unsigned index = 0; index < blocks; ++index) {
    const unsigned block = InOrder(index, blocks, backwards);
    blockIdx = dim3(block % gridDim.x, block / gridDim.x);
    if (config.dynamicSmemBytes > 0) std::memset(shared_memory, 0xff, config.dynamicSmemBytes);
    RunBlock(toss());
  }
  std::free(shared_memory);
}

}  // namespace emulation
