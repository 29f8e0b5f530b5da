#include "app/serve/reloader.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <utility>

#include "app/config/config_changes.h"
#include "app/serve/reload_steps.h"
#include "base/log.h"
#include "base/random.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kMostWaitingReloads = 16;
constexpr std::chrono::seconds kLookAtFilesEvery{1};
constexpr Nanos kRetryReloadAfter = 60 * kSecond;

// Empty for what is no plain file, since reading a pipe would use it up.
std::string ContentsOf(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(path, unknown) ? ReadConfigText(path).value_or("") : "";
}

// By their contents, since Kubernetes replaces files through links, and a copy may keep its time.
uint64_t HashOfFiles(const std::string& path) {
  const std::string text = ContentsOf(path);
  std::string hashes = absl::StrCat(StableHash(text));
  for (const std::string& file : FilesNamedIn(text)) absl::StrAppend(&hashes, " ", StableHash(ContentsOf(file)));
  return StableHash(hashes);
}

}  // namespace

Reloader::Reloader(std::string path, bool on_change) : path_(std::move(path)), on_change_(on_change) {
  if (on_change_) tried_ = seen_ = HashOfFiles(path_);
}

void Reloader::Start(RunningService& service) {
  service_ = &service;
  thread_ = std::thread([this] { Run(); });
}

absl::Status Reloader::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  std::deque<Request> refused = std::exchange(requests_, {});
  lock.unlock();
  changed_.notify_one();
  for (Request& request : refused) Add(std::move(request));
  if (thread_.joinable()) thread_.join();
  return lost_;
}

void Reloader::Reload(Done done) { Add({.done = std::move(done)}); }

void Reloader::Check(std::string text, std::string name, Done done) {
  Add({std::move(text), std::move(name), std::move(done)});
}

void Reloader::Add(Request request) {
  std::unique_lock lock(mutex_);
  // One that nobody waits for is never refused for lack of room, but needs no second.
  if (!request.done && std::ranges::any_of(requests_, [](const Request& each) { return !each.done; })) return;
  if (!stopping_ && (!request.done || requests_.size() < kMostWaitingReloads)) {
    requests_.push_back(std::move(request));
    return changed_.notify_one();
  }
  const char* const why = stopping_ ? "the service is stopping" : "too many reloads are waiting; try again later";
  lock.unlock();
  if (request.done) request.done({.status = absl::UnavailableError(why)});
}

void Reloader::Run() {
  pthread_setname_np(pthread_self(), "reload");
  while (lost_.ok()) {
    std::unique_lock lock(mutex_);
    const bool asked = changed_.wait_for(lock, kLookAtFilesEvery, [this] { return stopping_ || !requests_.empty(); });
    if (stopping_) return;
    Request request;
    if (asked) {
      request = std::move(requests_.front());
      requests_.pop_front();
    }
    lock.unlock();
    if (!asked && !FilesHaveChanged()) continue;
    ReloadReport report;
    if (request.text) {
      report.status = ReloadPlan().Make(*service_, *std::move(request.text), request.name, report);
    } else {
      report = Apply();
      Record(report);
#ifdef __GLIBC__
      // A reopened model's threads allocate from other arenas, so what the old one freed would stay with the process.
      if (!report.changes.empty()) malloc_trim(0);
#endif
    }
    if (request.done) request.done(report);
  }
  kill(getpid(), SIGTERM);
}

// Only once they have stood still for a look: half a file may be a valid one that lacks a model.
bool Reloader::FilesHaveChanged() {
  if (!on_change_) return false;
  const uint64_t hash = HashOfFiles(path_);
  return std::exchange(seen_, hash) == hash && (hash != tried_ || SteadyTime() >= retry_at_);
}

ReloadReport Reloader::Apply() {
  Log(Severity::kInfo, "reloading " + path_);
  if (on_change_) tried_ = HashOfFiles(path_);
  ReloadReport report;
  report.status = [&]() -> absl::Status {
    TIDEMILL_ASSIGN_OR_RETURN(std::string text, ReadConfigText(path_));
    ReloadPlan plan;
    TIDEMILL_RETURN_IF_ERROR(plan.Make(*service_, std::move(text), path_, report));
    TIDEMILL_RETURN_IF_ERROR(plan.ReadSecrets(*service_, report));
    return ApplyReload(*service_, plan, report, lost_);
  }();
  if (!lost_.ok()) {
    lost_ = report.status =
        absl::InternalError(absl::StrCat("a reload failed (", report.status.message(),
                                         "), and the service stops, since it cannot go back: ", lost_.message()));
  }
  const bool may_pass = !report.status.ok() && !absl::IsInvalidArgument(report.status) && !report.needs_restart();
  retry_at_ = may_pass ? SteadyTime() + kRetryReloadAfter : kNever;
  return report;
}

void Reloader::Record(const ReloadReport& report) {
  ServiceState& state = *service_->state;
  const bool applied = report.status.ok();
  state.last_reload_applied = applied;
  if (applied) state.configured_at = WallTime();
  ++(applied ? state.reloads_applied : state.reloads_refused);
  if (!applied) return Log(Severity::kError, absl::StrCat("did not reload ", path_, ": ", report.status.message()));
  for (const ReloadReport::Change& change : report.changes) {
    Log(Severity::kInfo, absl::StrCat("[", change.table, "]", change.keys.empty() ? "" : " ",
                                      absl::StrJoin(change.keys, ", "), ": ", change.effect));
  }
  for (const std::string& warning : report.warnings) Log(Severity::kWarning, warning);
  Log(Severity::kInfo, absl::StrCat("reloaded ", path_, report.changes.empty() ? "; nothing differed" : ""));
}

}  // namespace tidemill
