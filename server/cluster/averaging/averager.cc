#include "cluster/averaging/averager.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cluster/messages.h"

namespace tidemill::cluster {
namespace {

// Weights that have missed more rounds than this would undo what the others have learnt since.
constexpr uint64_t kMostMissed = 2;
// Over the middle one's. Weight decay keeps those of sound workers close in size.
constexpr double kMostSize = 4;
// Of a worker's recent error over the baseline's.
constexpr double kMostErrorRatio = 3;
// The weights that are shared lag some 50 steps behind training. With more, short rounds would set them swinging.
constexpr double kMostMomentum = 0.75;
constexpr Nanos kMostClockError = 60 * kSecond;
constexpr Nanos kLongestListen = 200 * kMillisecond;

double SizeOf(const Contribution& given) {
  const auto add_square = [](double sum, double weight) { return sum + weight * weight; };
  return std::sqrt(std::accumulate(given.weights.begin(), given.weights.end(), 0.0, add_square));
}

}  // namespace

LearnerOptions ShareOf(LearnerOptions options, const ClusterOptions& cluster) {
  constexpr int kLeastWindows = 2;  // one alone takes twice the time for each
  const ModelKind kind = options.schema.kind();
  const bool mostly_tables = kind.reads_context || kind.tokens;
  if (cluster.averaging_interval == 0 || mostly_tables) return options;
  const int whole = options.training.windows_per_step;
  const int windows = std::max((whole + cluster.workers - 1) / cluster.workers, std::min(whole, kLeastWindows));
  options.training.windows_per_step = windows;
  options.training.max_windows_per_step = (options.training.max_windows_per_step * windows + whole - 1) / whole;
  if (options.training.optimizer.kind != Optimizer::Kind::kAdamW) return options;

  // Adam divides by the gradient's noise, which is larger in a smaller step. Unscaled, decay would gain on learning.
  const double root = std::sqrt(static_cast<double>(windows) / whole);
  options.training.optimizer.weight_decay *= static_cast<float>(root);
  // Scaled by `root`, the error would settle where one process's does, but slowly; unscaled, soon but higher.
  options.training.learning_rate *= std::sqrt(root);
  return options;
}

Merger Merge(const Contribution& own, std::span<const Contribution> others, std::span<const float> last_mean) {
  struct Candidate {
    const Contribution* given;
    double size;
  };
  std::vector<Candidate> kept = {{&own, SizeOf(own)}};
  for (const Contribution& other : others) kept.push_back({&other, SizeOf(other)});
  Merger merger{.generation = own.generation};
  const auto refuse = [&](auto unfit) {
    std::erase_if(kept, [&](const Candidate& each) {
      merger.refused += unfit(each) && each.given->learnt > 0;
      return unfit(each);
    });
  };
  refuse([&](const Candidate& each) {
    return each.given->shape != own.shape || each.given->weights.size() != own.weights.size() ||
           !std::isfinite(each.size);
  });
  if (kept.empty()) return merger;

  std::ranges::sort(kept, {}, &Candidate::size);
  const auto refuse_large = [&](size_t middle, const Contribution* spared) {
    const double usual = kept[middle].size;
    refuse([&](const Candidate& each) { return each.given != spared && each.size > kMostSize * usual; });
  };
  // A majority need not follow a worker that claims to be ahead. But stale weights may be small only because they have
  // yet to grow, so they cannot cost a worker that is learning soundly its own.
  refuse_large(kept.size() / 2, own.learnt > 0 ? &own : nullptr);

  uint64_t newest = 0;
  for (const Candidate& each : kept) newest = std::max(newest, each.given->generation);
  const auto stale = [&](const Candidate& each) { return newest - each.given->generation > kMostMissed; };
  merger.laggard = std::ranges::any_of(kept, [&](const Candidate& each) { return each.given != &own && stale(each); });
  refuse(stale);
  refuse_large((kept.size() - 1) / 2, nullptr);
  merger.outcast = std::ranges::find(kept, &own, &Candidate::given) == kept.end();

  std::erase_if(kept, [](const Candidate& each) { return each.given->learnt == 0; });
  if (kept.empty()) return merger;
  merger.generation = newest + 1;
  double total = 0, squared_shares = 0;
  for (const Candidate& each : kept) total += static_cast<double>(each.given->learnt);
  merger.mean.assign(own.weights.size(), 0);
  for (const Candidate& each : kept) {
    const auto share = static_cast<float>(static_cast<double>(each.given->learnt) / total);
    squared_shares += share * share;
    for (size_t i = 0; i < own.weights.size(); ++i) merger.mean[i] += share * each.given->weights[i];
  }
  if (kept.size() == 1 && kept[0].given == &own) return merger;

  const bool follows = !last_mean.empty() && own.generation + 1 >= newest;
  const auto momentum = static_cast<float>(std::min(1 - squared_shares, kMostMomentum));
  merger.change = merger.mean;
  for (size_t i = 0; i < own.weights.size(); ++i) {
    merger.change[i] += (follows ? momentum * (merger.mean[i] - last_mean[i]) : 0) - own.weights[i];
  }
  return merger;
}

bool IsRecent(const Contribution& given, int64_t round, Nanos interval) {
  return given.round >= round - static_cast<int64_t>(kMostMissed) - kMostClockError / interval;
}

absl::Status Apply(const Merger& merger, Weights& learner) {
  return merger.outcast ? learner.SetWeights(merger.mean) : learner.AddToWeights(merger.change);
}

Averager::Averager(Member& member, Worker& worker, const RosterSeat& seat)
    : member_(member),
      worker_(worker),
      seat_(seat),
      shape_(ShapeOf(member.learner)),
      stream_(member.nats, member.names.Stream("weights"), 1, /*sparse=*/true) {
  if (member.options.averaging_interval > 0) thread_ = std::thread([this] { Run(); });
}

void Averager::Stop() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void Averager::ReadStatus(ClusterStatus& status) const {
  status.averaging_rounds = rounds_;
  status.averaging_bytes_sent = sent_;
  status.averaging_bytes_received = received_;
  status.averaging_refused = refused_;
}

void Averager::Listen(Nanos deadline, int64_t round, int64_t enough) {
  const auto timely = [round](const auto& each) { return each.second.round >= round; };
  while (!stopping_ && std::ranges::count_if(heard_, timely) < enough && SteadyTime() < deadline) {
    const std::optional<Delivered> got = stream_.Next(std::min(deadline - SteadyTime(), kLongestListen));
    if (!got) continue;
    received_ += got->message.data().size();
    Contribution given;
    if (!Decode(got->message.data(), given) || given.worker < 0 || given.worker >= member_.options.partitions) {
      ++refused_;
    } else if (given.session != member_.session) {
      heard_[given.worker] = std::move(given);
    }
  }
}

absl::Status Averager::ReadOwn(Contribution& own) {
  const Nanos interval = member_.options.averaging_interval;
  own = {member_.options.worker, member_.session, shape_, (WallTime() + interval / 2) / interval, member_.generation};
  LearnerStats now;
  TIDEMILL_RETURN_IF_ERROR(worker_.Use([&](Learner& learner) {
    absl::Status read = learner.ReadWeights(own.weights);
    learner.ReadStats(now);
    return read;
  }));
  const LearnerStats before = std::exchange(before_, now);
  own.learnt = now.samples_trained - before.samples_trained;
  const double of_lstm = now.parts[kLstmPart].error_ratio;
  const double error_ratio = std::isnan(of_lstm) ? now.recent.error_ratio : of_lstm;
  diverged_ =
      now.divergences > before.divergences || now.steps_skipped > before.steps_skipped || error_ratio > kMostErrorRatio;
  if (own.learnt > 0 && diverged_) {
    own.learnt = 0;
    ++refused_;
    log_(Severity::kWarning, [&] {
      return "model " + member_.learner.schema.model + " has diverged here, and keeps its weights to itself";
    });
  }
  return absl::OkStatus();
}

absl::Status Averager::Publish(Contribution own) {
  own.learnt = std::max<uint64_t>(own.learnt, 1);
  const std::string bytes = Encode(own);
  if (bytes.size() > member_.nats.room()) {
    member_.fail(absl::InvalidArgumentError(absl::StrCat(
        "the dense weights of model ", member_.learner.schema.model, " take ", bytes.size(),
        " bytes, and one message of NATS has room for ", member_.nats.room(),
        R"(. Raise its `max_payload`, up to 8MB, make the network smaller, or set averaging_interval = "0s")")));
  }
  TIDEMILL_RETURN_IF_ERROR(
      member_.nats.Store(member_.names.Subject(absl::StrCat("weights.", own.worker)), bytes).status());
  sent_ += bytes.size();
  return absl::OkStatus();
}

absl::Status Averager::Round(const Roster& roster) {
  const Nanos deadline = SteadyTime() + member_.options.averaging_interval / 2;
  Contribution own;
  TIDEMILL_RETURN_IF_ERROR(ReadOwn(own));
  const auto running = std::ranges::count_if(roster.seats, [](const Roster::Seat& seat) { return seat.session != 0; });
  // One that has learnt nothing has nothing to say, unless another needs to catch up with it.
  if (running > 1 && !diverged_ && (own.learnt > 0 || laggard_) && member_.seated() && member_.nats.connected()) {
    if (absl::Status published = Publish(own); !published.ok())
      log_(Severity::kWarning, [&] { return Message(published); });
  }
  Listen(deadline, own.round, running - 1);

  std::vector<Contribution> others;
  for (auto& [worker, given] : std::exchange(heard_, {})) {
    if (IsRecent(given, own.round, member_.options.averaging_interval)) others.push_back(std::move(given));
  }
  Merger merger = Merge(own, others, last_mean_);
  merger.outcast = merger.outcast || diverged_;
  if (!merger.mean.empty()) last_mean_ = merger.mean;
  refused_ += merger.refused;
  laggard_ = merger.laggard;
  return worker_.Use([&](Learner& learner) {
    LearnerStats stats;
    learner.ReadStats(stats);
    if (!stats.training) return absl::OkStatus();
    member_.generation = merger.generation;
    if (merger.change.empty()) return absl::OkStatus();
    ++rounds_;
    return Apply(merger, learner);
  });
}

void Averager::Run() {
  pthread_setname_np(pthread_self(), "averaging");
  const Nanos interval = member_.options.averaging_interval;
  while (!stopping_ && !member_.has_model) Rest(20 * kMillisecond);
  before_ = worker_.status().learner;
  while (!stopping_) {
    Listen(SteadyTime() + interval - WallTime() % interval, 0, kMostPartitions + 1);
    if (!stopping_) Round(*seat_.latest()).IgnoreError();  // a model that fails says so itself
  }
}

}  // namespace tidemill::cluster
