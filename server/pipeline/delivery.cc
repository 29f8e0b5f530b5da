#include "pipeline/delivery.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <utility>

namespace tidemill {
namespace {

// Keeps a place among the commands. It is not announced, and nobody counts it as unfinished.
struct Turn final : Command {
  Turn() { from_log = repeated = true; }
  void OnDone() override {
    if (step) step();
    done.set_value();
    delete this;
  }

  std::function<void()> step;
  std::promise<void> done;
};

}  // namespace

Delivery::Delivery(std::string model, SampleLog& log, std::function<void()> on_done)
    : model_(std::move(model)), log_(log), on_done_(std::move(on_done)), thread_([this] { Run(); }) {}

Delivery::~Delivery() {
  stopping_ = true;
  Wake();
  thread_.join();
}

void Delivery::Reply(std::function<void()> reply) {
  replies_.Put(std::move(reply));
  Wake();
}

std::future<void> Delivery::InTurn(std::vector<Incident> records, std::function<void()> step) {
  auto turn = std::make_unique<Turn>();
  turn->incidents = std::move(records);
  turn->step = std::move(step);
  std::future<void> done = turn->done.get_future();
  Add(*turn.release());
  Wake();
  return done;
}

absl::Status Delivery::SecureIncidents() {
  IncidentKeeper* const keeper = keeper_;
  if (keeper == nullptr) return absl::OkStatus();
  InTurn({}, nullptr).wait();
  return keeper->Secure();
}

void Delivery::Watch(Watcher& watcher) {
  const std::lock_guard lock(watchers_mutex_);
  watchers_.push_back(&watcher);
}

void Delivery::Unwatch(Watcher& watcher) {
  const std::lock_guard lock(watchers_mutex_);
  std::erase(watchers_, &watcher);
}

void Delivery::Run() {
  pthread_setname_np(pthread_self(), "delivery");
  for (bool last = false; !last;) {
    doorbell_.Wait();
    last = stopping_;
    const Nanos began = SteadyTime();
    for (std::function<void()>& reply : replies_.TakeAll()) {
      std::exchange(reply, nullptr)();
      on_done_();
    }
    const uint64_t before = answered_;
    TellRound(/*begun=*/true);
    for (Command* command : commands_.TakeAll()) Deliver(*command);
    TellRound(/*begun=*/false);
    if (answered_ != before) log_.NoteAnswered(answered_);
    publish_time_ += SteadyTime() - began;
  }
}

void Delivery::TellRound(bool begun) {
  const std::lock_guard lock(watchers_mutex_);
  for (Watcher* watcher : watchers_) watcher->OnRound(begun);
}

void Delivery::Deliver(Command& command) {
  if (!command.incidents.empty()) {
    const std::lock_guard lock(watchers_mutex_);
    for (Watcher* watcher : watchers_) watcher->OnIncidents(command.incidents);
    command.incidents.clear();
  }
  if (!command.repeated) Announce(command);
  decode_time_ += command.decode_time;
  const bool from_log = command.from_log;
  if (command.in_queue) {
    // Only a model that has failed gives this code, and what it was sent is applied after a restart.
    if (!absl::IsInternal(command.status)) answered_ = command.position;
    log_.Release(command.weight());
  }
  command.OnDone();
  if (!from_log) on_done_();
}

void Delivery::Announce(const Command& command) {
  for (const Result& result : command.results) {
    // The worker's core has it, and watchers and the sender are about to read all of it.
    for (size_t at = 0; at < sizeof result; at += 64) __builtin_prefetch(reinterpret_cast<const char*>(&result) + at);
    if (result.outcome != Outcome::kRejected) continue;
    rejections_(Severity::kWarning, [&] {
      return absl::StrCat("model ", model_, " rejected a sample of device ", Quoted(result.device), ": ",
                          result.reason);
    });
    NoteRejection(result.device, result.reason);
  }
  for (size_t i = 0; command.kind == Command::Kind::kKnownAhead && i < command.answers.size(); ++i) {
    const std::string &device = command.known[i].device, &reason = command.answers[i].reason;
    if (command.answers[i].outcome != LabelOutcome::kRejected) continue;
    rejections_(Severity::kWarning, [&] {
      return absl::StrCat("model ", model_, " rejected values known ahead for ",
                          device.empty() ? "the fleet" : "device " + Quoted(device), ": ", reason);
    });
    NoteRejection(device, "values known ahead: " + reason);
  }
  {
    const std::lock_guard lock(watchers_mutex_);
    for (Watcher* watcher : watchers_) {
      if (!command.results.empty()) watcher->OnResults({command.results.begin(), command.results.end()});
      if (command.kind == Command::Kind::kResetDevice && command.status.ok()) watcher->OnForgotten(command.device);
      if (command.from_broker || command.kind == Command::Kind::kCloseRows) watcher->OnBrokerCommand(command);
    }
  }
  if (!command.in_queue) return;
  const std::lock_guard lock(status_mutex_);
  latency_.Observe(ToSeconds(SteadyTime() - command.submitted),
                   std::min(command.results.size(), command.sample_count()));
}

void Delivery::NoteRejection(const std::string& device, const std::string& reason) {
  constexpr size_t kKept = 10;
  const std::lock_guard lock(status_mutex_);
  std::vector<Rejection>& latest = latest_rejections_;
  auto same = std::ranges::find_if(
      latest, [&](const Rejection& each) { return each.device == device && each.reason == reason; });
  if (same == latest.end()) {
    latest.resize(std::min(latest.size() + 1, kKept));
    same = latest.end() - 1;
    *same = {device, reason};
  }
  same->time = WallTime();
  ++same->count;
  std::rotate(latest.begin(), same, same + 1);
}

void Delivery::ReadStatus(ModelStatus& status) const {
  status.stage_seconds[static_cast<size_t>(Stage::kDecode)] = ToSeconds(decode_time_);
  status.stage_seconds[static_cast<size_t>(Stage::kPublish)] = ToSeconds(publish_time_);
  const std::lock_guard lock(status_mutex_);
  status.latency_seconds = latency_;
  status.rejections = latest_rejections_;
}

}  // namespace tidemill
