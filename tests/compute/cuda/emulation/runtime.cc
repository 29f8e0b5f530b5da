// Memory, streams, events and graphs.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include "tests/compute/cuda/emulation/card.h"
#include "tests/compute/cuda/emulation/internal.h"

struct EmulatedGraph {
  std::vector<std::function<void()>> nodes;
};

// Has happened once `stream` has finished `count` operations.
struct EmulatedEvent {
  cudaStream_t stream = nullptr;
  int64_t count = 0;
};

struct EmulatedStream {
  // Copies and graphs are plain fields, so that the emulation allocates nothing in a step that tests could blame on the
  // back end.
  struct Operation {
    EmulatedEvent after;
    void* to = nullptr;
    const void* from = nullptr;
    size_t bytes = 0;
    const EmulatedGraph* graph = nullptr;
    std::function<void()> work;
    int64_t issued = 0;
  };

  int device = 0;
  std::vector<Operation> waiting;
  int64_t finished = 0;
  EmulatedGraph* capture = nullptr;
  bool capture_broken = false;
};

namespace emulation {

Card card;

namespace {

struct Allocation {
  size_t bytes;
  bool on_device;
};

thread_local int current_device = 0;
thread_local bool capturing = false;
std::vector<cudaStream_t> streams;
std::map<const char*, Allocation> allocations;
std::map<const void*, size_t> allowed_shared_bytes;
int64_t issued = 0;

void RequireNoCapture() { Require(!capturing, "this call is not allowed during a capture"); }

void Push(cudaStream_t stream, EmulatedStream::Operation operation) {
  Require(stream != nullptr && stream->device == current_device, "a stream must be of the thread's current device");
  Require(stream->capture == nullptr, "only kernels and memsets are captured");
  operation.issued = ++issued;
  stream->waiting.push_back(std::move(operation));
}

void RunNewestReady() {
  cudaStream_t chosen = nullptr;
  for (cudaStream_t stream : streams) {
    if (stream->waiting.empty()) continue;
    const EmulatedStream::Operation& first = stream->waiting.front();
    if (first.after.stream != nullptr && first.after.stream->finished < first.after.count) continue;
    if (chosen == nullptr || first.issued > chosen->waiting.front().issued) chosen = stream;
  }
  const EmulatedStream::Operation& operation = chosen->waiting.front();
  if (card.calls_until_fault != 0) {
    if (operation.bytes > 0) std::memcpy(operation.to, operation.from, operation.bytes);
    if (operation.work) operation.work();
    if (operation.graph != nullptr) {
      for (const std::function<void()>& node : operation.graph->nodes) node();
    }
  }
  chosen->waiting.erase(chosen->waiting.begin());
  ++chosen->finished;
}

void Drain(cudaStream_t stream) {
  while (!stream->waiting.empty()) RunNewestReady();
}

void DrainAll() { std::ranges::for_each(streams, Drain); }

cudaError_t Allocate(void** pointer, size_t bytes, bool on_device) {
  const auto lock = LockCard();
  if (Faulted()) return cudaErrorLaunchFailure;
  RequireNoCapture();
  if (bytes > card.largest_allocation) return cudaErrorMemoryAllocation;
  Require(posix_memalign(pointer, 256, bytes) == 0, "the host must have room for the card's memory");
  if (bytes < 32 << 20) std::memset(*pointer, 0xff, bytes);  // not cuBLASLt's workspace, which nothing reads
  allocations[static_cast<char*>(*pointer)] = {bytes, on_device};
  ++card.allocations;
  ++card.live_allocations;
  return cudaSuccess;
}

cudaError_t Free(void* pointer, bool on_device) {
  const auto lock = LockCard();
  WaitForWholeCard();
  Require(OnDevice(pointer, 1) == on_device && allocations.erase(static_cast<char*>(pointer)) == 1,
          "memory must be freed once, by the call that matches its allocation");
  std::free(pointer);
  --card.live_allocations;
  return cudaSuccess;
}

template <typename Action>
cudaError_t UnlessFaulted(Action action) {
  const auto lock = LockCard();
  if (Faulted()) return cudaErrorLaunchFailure;
  action();
  return cudaSuccess;
}

}  // namespace

void Require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "emulated GPU: %s\n", rule);
  std::abort();
}

std::unique_lock<std::recursive_mutex> LockCard() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

void WaitForWholeCard() {
  const auto lock = LockCard();
  RequireNoCapture();
  for (cudaStream_t stream : streams) stream->capture_broken = stream->capture != nullptr;
  DrainAll();
}

bool Faulted() {
  ++card.calls;
  if (card.calls_until_fault > 0) --card.calls_until_fault;
  return card.calls_until_fault == 0;
}

bool OnDevice(const void* pointer, size_t bytes) {
  const auto lock = LockCard();
  const auto* const begin = static_cast<const char*>(pointer);
  auto found = allocations.upper_bound(begin);
  if (found == allocations.begin()) return false;
  --found;
  return found->second.on_device && begin + bytes <= found->first + found->second.bytes;
}

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream != nullptr && stream->capture != nullptr) {
    stream->capture->nodes.push_back(std::move(work));
  } else {
    Push(stream, {.work = std::move(work)});
  }
}

cudaError_t AllowSharedBytes(const void* kernel, size_t bytes) {
  if (bytes > card.shared_bytes) return cudaErrorInvalidValue;
  return UnlessFaulted([&] { allowed_shared_bytes[kernel] = bytes; });
}

cudaError_t LaunchKernel(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread) {
  const auto lock = LockCard();
  const auto within = [](unsigned value, unsigned most) { return value >= 1 && value <= most; };
  if (!within(config.gridDim.x, INT32_MAX) || !within(config.gridDim.y, 65535) || !within(config.blockDim.x, 1024) ||
      config.dynamicSmemBytes > std::max<size_t>(48 * 1024, allowed_shared_bytes[kernel])) {
    return cudaErrorInvalidValue;
  }
  return UnlessFaulted([&] {
    ++card.kernel_launches;
    Enqueue(config.stream, [config, thread = std::move(thread)] {
      ++card.kernels_run;
      card.blocks_run += config.gridDim.x * config.gridDim.y;
      RunGrid(config, thread);
    });
  });
}

}  // namespace emulation

using namespace emulation;

const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kTexts[] = {"no error",  "invalid argument", "out of memory",
                                    "no device", "injected fault",   "capture invalidated"};
  return kTexts[error];
}

cudaError_t cudaGetDeviceCount(int* count) {
  return card.devices == 0 ? cudaErrorNoDevice : UnlessFaulted([&] { *count = card.devices; });
}

cudaError_t cudaSetDevice(int device) {
  return device >= card.devices ? cudaErrorInvalidValue : UnlessFaulted([&] { current_device = device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  // With one processor, even a small plan gives each block several sequences.
  return UnlessFaulted([&] { *properties = {"emulated GPU", card.shared_bytes, 1}; });
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return Allocate(pointer, bytes, true); }
cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return Allocate(pointer, bytes, false); }
cudaError_t cudaFree(void* pointer) { return Free(pointer, true); }
cudaError_t cudaFreeHost(void* pointer) { return Free(pointer, false); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  Require(OnDevice(to, bytes) == (kind != cudaMemcpyDeviceToHost) &&
              OnDevice(from, bytes) == (kind != cudaMemcpyHostToDevice),
          "a copy must stay within its allocations and go the way that it says");
  if (kind == cudaMemcpyDeviceToHost && card.before_copy_out) card.before_copy_out();
  return UnlessFaulted([&] {
    card.copies_in += kind == cudaMemcpyHostToDevice;
    card.copies_out += kind == cudaMemcpyDeviceToHost;
    if (kind == cudaMemcpyHostToDevice) card.bytes_in += static_cast<int64_t>(bytes);
    if (kind == cudaMemcpyDeviceToHost) card.bytes_out += static_cast<int64_t>(bytes);
    Push(stream, {.to = to, .from = from, .bytes = bytes});
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  Require(OnDevice(to, bytes), "a memset must stay within device memory");
  return UnlessFaulted([&] { Enqueue(stream, [=] { std::memset(to, value, bytes); }); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return UnlessFaulted([&] {
    *stream = streams.emplace_back(new EmulatedStream{.device = current_device});
    (*stream)->waiting.reserve(16);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = LockCard();
  RequireNoCapture();
  DrainAll();
  std::erase(streams, stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  RequireNoCapture();
  return UnlessFaulted([&] {
    ++card.waits;
    Drain(stream);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return UnlessFaulted([&] { Push(stream, {.after = *event}); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return UnlessFaulted([&] { *event = new EmulatedEvent; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return UnlessFaulted([&] { *event = {stream, stream->finished + std::ssize(stream->waiting)}; });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  RequireNoCapture();
  const cudaError_t error = UnlessFaulted([&] { stream->capture = new EmulatedGraph; });
  capturing = error == cudaSuccess;
  if (capturing && card.within_capture) card.within_capture();
  return error;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = LockCard();
  capturing = false;
  *graph = std::exchange(stream->capture, nullptr);
  if (std::exchange(stream->capture_broken, false)) return cudaErrorStreamCaptureInvalidated;
  return UnlessFaulted([] {});
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
  return UnlessFaulted([&] {
    *ready = new EmulatedGraph(*graph);
    ++card.live_graphs;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*graph*/, cudaStream_t stream) {
  return UnlessFaulted([&] { Push(stream, {}); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return UnlessFaulted([&] {
    ++card.graph_launches;
    Push(stream, {.graph = graph});
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  const auto lock = LockCard();
  --card.live_graphs;
  DrainAll();
  return cudaGraphDestroy(graph);
}
