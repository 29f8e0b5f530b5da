#include "incidents/desk.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <list>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "base/status.h"
#include "incidents/courier.h"
#include "incidents/store.h"
#include "pipeline/model.h"

namespace tidemill {
namespace {

// How soon it sees other workers' entries, the end of a silence and a change of its duty.
constexpr Nanos kLookEvery = 200 * kMillisecond;
constexpr Nanos kPauseAfterFailure = 500 * kMillisecond;
// For what no change of duty tells of, such as an incident for which there was no room when it opened.
constexpr Nanos kReconcileEvery = 300 * kSecond;
constexpr Nanos kSecuringTime = 10 * kSecond;  // longer than an election in NATS
constexpr size_t kMostRequests = 1024, kMostByBytes = 256, kMostNoteBytes = 1024;
constexpr Nanos kLongestSilence = 366 * kDay;

absl::Status Stamp(Remark& remark) {
  remark.time = WallTime();
  if (remark.by.size() <= kMostByBytes && remark.note.size() <= kMostNoteBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("`by` may have up to ", kMostByBytes, " bytes, and `note` up to ", kMostNoteBytes));
}

// Tells the learner of a false alarm, and frees itself.
struct FalseAlarm final : Command {
  void OnDone() override {
    then(status);
    delete this;
  }

  std::function<void(const absl::Status&)> then;
};

class RunningDesk final : public IncidentDesk, private Watcher, private IncidentKeeper {
 public:
  RunningDesk(Model& model, const IncidentOptions& options, std::unique_ptr<IncidentLedger> ledger, int worker)
      : model_(model),
        name_(model.schema().model),
        worker_(worker),
        settings_{options.keep, static_cast<uint64_t>(options.max_stored)},
        store_(name_, worker, std::move(ledger), doorbell_) {
    model_.WatchOwn(*this);
    model_.SecureIncidentsWith(this);
  }

  ~RunningDesk() override {
    Stop();
    model_.SecureIncidentsWith(nullptr);
    model_.Unwatch(*this);
  }

  void Configure(const IncidentOptions& options, std::vector<NamedReceiver> receivers) override {
    std::list<Courier> ending;
    std::unique_lock lock(mutex_);
    for (auto next = couriers_.begin(); next != couriers_.end();) {
      const auto courier = next++;
      const auto given = std::ranges::find(receivers, courier->name(), &NamedReceiver::name);
      if (given == receivers.end() || given->replaces) ending.splice(ending.end(), couriers_, courier);
    }
    lock.unlock();
    for (Courier& courier : ending) courier.BeginStop();
    ending.clear();  // first, so that no backlog has two couriers

    lock.lock();
    const std::vector<std::string> recorded = std::move(settings_.recorders);
    settings_ = {options.keep, static_cast<uint64_t>(options.max_stored)};
    for (NamedReceiver& each : receivers) {
      settings_.receivers.push_back(each.name);
      if (each.receiver ? each.receiver->traits().records_all : std::ranges::count(recorded, each.name) > 0)
        settings_.recorders.push_back(each.name);
      if (each.receiver && std::ranges::count(couriers_, each.name, &Courier::name) == 0)
        couriers_.emplace_back(name_, std::move(each.name), std::move(each.receiver), store_);
    }
    doorbell_.Ring();
  }

  void Start() override {
    thread_ = std::thread([this] { Run(); });
  }

  // What the model gave last must be in the book before the couriers decide that they have nothing to send.
  void BeginStop() override {
    if (std::exchange(stop_begun_, true)) return;
    if (thread_.joinable()) store_.Await(store_.last_ticket_of_records(), SteadyTime() + kSecond);
    const std::lock_guard lock(mutex_);
    for (Courier& courier : couriers_) courier.BeginStop();
  }

  void Stop() override {
    BeginStop();
    std::list<Courier> ending;
    std::unique_lock lock(mutex_);
    ending.swap(couriers_);
    lock.unlock();
    ending.clear();
    lock.lock();
    closed_ = true;
    lock.unlock();
    doorbell_.Ring();
    if (thread_.joinable()) thread_.join();
    for (const Request& request : TakeRequests()) request(Closed());
  }

  void List(IncidentQuery query, Done<IncidentPage> done) override {
    if (const absl::Status sound = query.Check(); !sound.ok()) return done(sound);
    Ask(std::move(done), [this, query = std::move(query)] { return store_.book().List(query); });
  }

  void Acknowledge(std::string id, Remark remark, Done<StoredIncident> done) override {
    if (const absl::Status sound = Stamp(remark); !sound.ok()) return done(sound);
    Ask(std::move(done), [this, id, remark] { return Amend(id, change::Acknowledge{id, remark}); });
  }

  // The learner comes first, so that an incident that is listed as false has been learnt from.
  void MarkFalse(std::string id, Remark remark, Done<StoredIncident> done) override {
    if (const absl::Status sound = Stamp(remark); !sound.ok()) return done(sound);
    const auto note = [this, id, remark, done](const absl::Status& learnt) {
      if (!learnt.ok()) return done(learnt);
      Ask(done, [this, id, remark] { return Amend(id, change::MarkFalse{id, remark}); });
    };
    const Done<StoredIncident> teach = [this, note, done](absl::StatusOr<StoredIncident> found) {
      if (!found.ok() || found->marked_false.made()) return done(std::move(found));
      TellLearner(*found, note);
    };
    Ask(teach, [this, id] { return Find(id); });
  }

  void AddSilence(std::string devices, double seconds, Remark remark, Done<Silence> done) override {
    absl::Status sound = CheckDevicePattern(devices);
    sound.Update(Stamp(remark));
    if (!(seconds > 0 && seconds <= ToSeconds(kLongestSilence))) {
      sound.Update(absl::InvalidArgumentError("a silence must last for some time, and for at most 366 days"));
    }
    if (!sound.ok()) return done(sound);
    std::random_device random;
    const Silence silence{
        absl::StrCat(absl::Hex(random() >> 8, absl::kZeroPad6), absl::Hex(random() >> 8, absl::kZeroPad6)),
        std::move(devices), remark.time + static_cast<Nanos>(seconds * kSecond), remark};
    Ask(std::move(done), [this, silence]() -> absl::StatusOr<Silence> {
      if (store_.book().Silences(WallTime()).size() >= IncidentBook::kMostSilences) {
        return absl::ResourceExhaustedError(absl::StrCat("model ", name_, " has ", IncidentBook::kMostSilences,
                                                         " silences; end some, or use wider patterns"));
      }
      TIDEMILL_RETURN_IF_ERROR(store_.Append({silence}));
      return silence;
    });
  }

  void ListSilences(Done<std::vector<Silence>> done) override {
    Ask(std::move(done), [this] { return store_.book().Silences(WallTime()); });
  }

  void EndSilence(std::string id, Done<Silence> done) override {
    Ask(std::move(done), [this, id]() -> absl::StatusOr<Silence> {
      const Nanos now = WallTime();
      for (Silence& silence : store_.book().Silences(now)) {
        if (silence.id != id) continue;
        TIDEMILL_RETURN_IF_ERROR(store_.Append({change::EndSilence{id}}));
        silence.ends = now;
        return silence;
      }
      return absl::NotFoundError(absl::StrCat("model ", name_, " has no silence ", Quoted(id), "; it may have ended"));
    });
  }

  IncidentStatus status() const override {
    IncidentStatus status = store_.status();
    const std::lock_guard lock(mutex_);
    for (const Courier& courier : couriers_) {
      const auto same = std::ranges::find(status.receivers, courier.name(), &ReceiverStatus::name);
      if (same != status.receivers.end()) courier.ReadStatus(*same);
    }
    return status;
  }

 private:
  // Called with whether the book is up to date.
  using Request = std::function<void(const absl::Status&)>;

  static absl::Status Closed() { return absl::UnavailableError("the service is stopping"); }

  void OnResults(std::span<const Result> /*results*/) override {}
  void OnIncidents(std::span<const Incident> records) override { store_.Queue(records); }

  absl::Status Secure() override {
    if (store_.Await(store_.last_ticket_of_records(), SteadyTime() + kSecuringTime)) return absl::OkStatus();
    return absl::UnavailableError("its incidents are not stored yet: " + store_.status().failure);
  }

  template <typename Answer, typename Question>
  void Ask(Done<Answer> done, Question question) {
    Request request = [done = std::move(done), question = std::move(question)](const absl::Status& ready) {
      done(ready.ok() ? absl::StatusOr<Answer>(question()) : absl::StatusOr<Answer>(ready));
    };
    std::unique_lock lock(mutex_);
    if (!closed_ && requests_.size() < kMostRequests) {
      requests_.push_back(std::move(request));
      return doorbell_.Ring();
    }
    const absl::Status refusal =
        closed_ ? Closed() : absl::ResourceExhaustedError("too many requests about incidents wait; try again later");
    lock.unlock();
    request(refusal);
  }

  std::vector<Request> TakeRequests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

  bool closed() const {
    const std::lock_guard lock(mutex_);
    return closed_;
  }

  absl::StatusOr<StoredIncident> Find(const std::string& id) const {
    if (const StoredIncident* const incident = store_.book().Find(id)) return *incident;
    return absl::NotFoundError(absl::StrCat("model ", name_, " has no incident ", Quoted(id)));
  }

  absl::StatusOr<StoredIncident> Amend(const std::string& id, IncidentChange change) {
    TIDEMILL_RETURN_IF_ERROR(Find(id).status());
    TIDEMILL_RETURN_IF_ERROR(store_.Append({std::move(change)}));
    return Find(id);
  }

  void TellLearner(const StoredIncident& incident, std::function<void(const absl::Status&)> then) {
    auto command = std::make_unique<FalseAlarm>();
    command->kind = Command::Kind::kMarkFalse;
    command->device = incident.opened.device;
    command->marked = incident.opened;
    if (!incident.claims.empty()) command->marked.id = incident.claims.back().id;
    command->then = std::move(then);
    FalseAlarm* const sent = command.release();  // until OnDone
    const absl::Status taken = model_.Submit(*sent).status();
    if (taken.ok()) return;
    command.reset(sent);
    command->then(taken);
  }

  void Run() {
    pthread_setname_np(pthread_self(), "incidents");
    for (Nanos retry_at = 0; !closed(); doorbell_.Wait(SteadyTime() + kLookEvery)) {
      const std::vector<Request> requests = TakeRequests();
      if (requests.empty() && SteadyTime() < retry_at) continue;
      const IncidentDuty duty = model_.incident_duty();
      const absl::Status read = store_.Refresh(!requests.empty() || (duty.delivers && !delivers_));
      absl::Status written = read.ok() ? Write(duty) : read;
      // A store that takes no changes can still be listed.
      for (const Request& request : requests) request(read);
      if (written.ok()) written = Tend(duty);
      if (!written.ok()) retry_at = SteadyTime() + kPauseAfterFailure;
      delivers_ = duty.delivers && read.ok();
      WakeCouriers();
    }
    const uint64_t last = store_.last_ticket();
    if (store_.Await(last, 0) || (store_.Refresh(false).ok() && store_.Flush(last).ok())) return;
    Log(Severity::kWarning, "model " + name_ + " could not store its last incidents; the next start recovers them");
  }

  void WakeCouriers() {
    const bool news = std::exchange(told_revision_, store_.revision()) != store_.revision();
    const std::lock_guard lock(mutex_);
    for (Courier& courier : couriers_) courier.Wake(delivers_, news);
  }

  absl::Status Write(const IncidentDuty& duty) {
    const uint64_t ticket = store_.last_ticket();
    const change::Configure &stored = store_.book().settings(), wanted = settings();
    // The worker that delivers has the say, since it must have each receiver.
    if (stored != wanted && (duty.delivers || stored == change::Configure())) {
      for (const std::string& receiver : stored.receivers) WarnIfAbandoned(receiver, wanted);
      TIDEMILL_RETURN_IF_ERROR(store_.Append({wanted}));
    }
    return store_.Flush(ticket);
  }

  change::Configure settings() const {
    const std::lock_guard lock(mutex_);
    return settings_;
  }

  void WarnIfAbandoned(const std::string& receiver, const change::Configure& wanted) const {
    const size_t waiting = store_.book().BacklogOf(receiver)->size();
    if (waiting == 0 || std::ranges::count(wanted.receivers, receiver) > 0) return;
    Log(Severity::kWarning, absl::StrCat("model ", name_, " no longer delivers incidents to ", receiver,
                                         ", and gives up the ", waiting, " records that waited for it"));
  }

  absl::Status Tend(const IncidentDuty& duty) {
    const std::pair<uint64_t, uint64_t> standing = {duty.epoch, store_.gaps()};
    if (duty.answers_for && (reconciled_ != standing || SteadyTime() >= reconcile_at_)) {
      TIDEMILL_RETURN_IF_ERROR(Reconcile(duty));
      reconciled_ = standing;
      reconcile_at_ = SteadyTime() + kReconcileEvery;
    }
    if (!duty.delivers) return absl::OkStatus();
    if (store_.book().Due(WallTime())) TIDEMILL_RETURN_IF_ERROR(store_.Append({}));
    return store_.CompactIfDue();
  }

  // The book is compared with the learner when it has had just the records that the learner had then given.
  absl::Status Reconcile(const IncidentDuty& duty) {
    std::vector<Incident> open;
    uint64_t ticket = 0;
    const absl::Status listed = model_.WithOpenIncidents([&](std::vector<Incident> incidents) {
      open = std::move(incidents);
      ticket = store_.last_ticket();
    });
    if (!listed.ok()) return absl::OkStatus();  // a model that has failed has no view
    TIDEMILL_RETURN_IF_ERROR(store_.Refresh(/*to_the_end=*/true));
    TIDEMILL_RETURN_IF_ERROR(store_.Flush(ticket));
    if (const IncidentDuty now = model_.incident_duty(); !now.answers_for || now.epoch != duty.epoch) {
      return absl::AbortedError("the duty changed meanwhile");
    }
    std::vector<IncidentChange> changes = store_.book().Reconcile(open, worker_, duty.answers_for);
    if (changes.empty()) return absl::OkStatus();
    Log(Severity::kInfo,
        absl::StrCat("model ", name_, " brings ", changes.size(), " stored incidents into line with what it has open"));
    return store_.Append(std::move(changes));
  }

  Model& model_;
  const std::string name_;
  const int worker_;
  change::Configure settings_;  // under `mutex_`
  Doorbell doorbell_;
  IncidentStore store_;
  bool stop_begun_ = false;

  // The thread's own.
  bool delivers_ = false;
  uint64_t told_revision_ = 0;
  std::optional<std::pair<uint64_t, uint64_t>> reconciled_;  // the epoch, and the store's gaps
  Nanos reconcile_at_ = 0;

  mutable std::mutex mutex_;
  std::vector<Request> requests_;
  bool closed_ = false;
  std::list<Courier> couriers_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<IncidentDesk> IncidentDesk::Create(Model& model, const IncidentOptions& options,
                                                   std::unique_ptr<IncidentLedger> ledger, int worker) {
  return std::make_unique<RunningDesk>(model, options, std::move(ledger), worker);
}

}  // namespace tidemill
