// Debian's gRPC is not built for ThreadSanitizer, which therefore cannot see that an operation's start comes before its
// completion. These stand in front of the library's functions and tell it so.
#ifdef __SANITIZE_THREAD__

#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpc/support/sync.h>
#include <grpcpp/support/server_callback.h>
#include <sanitizer/tsan_interface.h>

namespace {

char library;

template <typename Function, typename... Arguments>
auto Through(Function* /*ours*/, const char* name, Arguments... arguments) {
  __tsan_release(&library);
  const auto result = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name))(arguments...);
  __tsan_acquire(&library);
  return result;
}

}  // namespace

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t count, void* tag, void* reserved) {
  return Through(grpc_call_start_batch, __func__, call, ops, count, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* queue, gpr_timespec deadline, void* reserved) {
  return Through(grpc_completion_queue_next, __func__, queue, deadline, reserved);
}

grpc_event grpc_completion_queue_pluck(grpc_completion_queue* queue, void* tag, gpr_timespec deadline, void* reserved) {
  return Through(grpc_completion_queue_pluck, __func__, queue, tag, deadline, reserved);
}

// Its executor, which runs OnDone, takes work under these.
void gpr_mu_lock(gpr_mu* mutex) {
  reinterpret_cast<decltype(&gpr_mu_lock)>(dlsym(RTLD_NEXT, __func__))(mutex);
  __tsan_acquire(mutex);
}

void gpr_mu_unlock(gpr_mu* mutex) {
  __tsan_release(mutex);
  reinterpret_cast<decltype(&gpr_mu_unlock)>(dlsym(RTLD_NEXT, __func__))(mutex);
}

int gpr_cv_wait(gpr_cv* condition, gpr_mu* mutex, gpr_timespec deadline) {
  __tsan_release(mutex);
  const int timed_out =
      reinterpret_cast<decltype(&gpr_cv_wait)>(dlsym(RTLD_NEXT, __func__))(condition, mutex, deadline);
  __tsan_acquire(mutex);
  return timed_out;
}

// Whoever drops a call's last reference destroys it, and with it the std::function of each of its operations. After
// OnCancel the library's own copy of that decrement does so, unseen, and seems to race with the threads that ran them.
void grpc::internal::ServerCallbackCall::ScheduleOnDone(bool inline_ondone) {
  __tsan_acquire(&callbacks_outstanding_);
  reinterpret_cast<void (*)(ServerCallbackCall*, bool)>(
      dlsym(RTLD_NEXT, "_ZN4grpc8internal18ServerCallbackCall14ScheduleOnDoneEb"))(this, inline_ondone);
}

// Reactors lock with these. The names are those of Debian's build.
void absl::Mutex::Lock() {
  reinterpret_cast<void (*)(Mutex*)>(dlsym(RTLD_NEXT, "_ZN4absl7debian35Mutex4LockEv"))(this);
  __tsan_acquire(this);
}

void absl::Mutex::Unlock() {
  __tsan_release(this);
  reinterpret_cast<void (*)(Mutex*)>(dlsym(RTLD_NEXT, "_ZN4absl7debian35Mutex6UnlockEv"))(this);
}

#endif
