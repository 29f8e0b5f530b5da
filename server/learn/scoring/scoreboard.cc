#include "learn/scoring/scoreboard.h"

#include <algorithm>

namespace tidemill {
namespace {

// In samples.
constexpr double kFoldEvery = 64;
constexpr double kRecentMemory = 4000;
constexpr double kQuickMemory = 300;
constexpr double kSlowMemory = 10000;

constexpr double kDriftBegins = 2;
constexpr double kDriftEnds = 1.25;
// One wild sample is an anomaly, not drift.
constexpr double kMostLossRatio = 20;

double Ratio(double part, double whole) { return whole > 0 && std::isfinite(part / whole) ? part / whole : kMissing; }

}  // namespace

void Scoreboard::Errors::Add(const Errors& other, double weight) {
  count += weight * other.count;
  ours += weight * other.ours;
  baseline += weight * other.baseline;
  scaled += weight * other.scaled;
  scaled_baseline += weight * other.scaled_baseline;
  for (size_t part = 0; part < kParts; ++part) scaled_parts[part] += weight * other.scaled_parts[part];
  intervals += weight * other.intervals;
  covered += weight * other.covered;
}

void Scoreboard::Sums::Add(const Sums& other, double weight) {
  samples += weight * other.samples;
  loss += weight * other.loss;
  for (size_t i = 0; i < columns.size(); ++i) columns[i].Add(other.columns[i], weight);
  for (size_t i = 0; i < classes.size(); ++i) {
    classes[i].actual += weight * other.classes[i].actual;
    classes[i].predicted += weight * other.classes[i].predicted;
    classes[i].right += weight * other.classes[i].right;
    classes[i].baseline_right += weight * other.classes[i].baseline_right;
  }
}

void Scoreboard::Sums::Tidy() {
  constexpr double kLeastCount = 1e-9;
  loss = std::max(loss, 0.0);
  for (Errors& each : columns) {
    for (double* sum : {&each.ours, &each.baseline, &each.scaled, &each.scaled_baseline}) *sum = std::max(*sum, 0.0);
  }
  for (ClassCounts& each : classes) {
    for (double* count : {&each.actual, &each.predicted, &each.right, &each.baseline_right}) {
      if (*count < kLeastCount) *count = 0;
    }
  }
}

Scoreboard::Errors Scoreboard::Sums::Total() const {
  Errors all;
  for (const Errors& column : columns) all.Add(column);
  return all;
}

void Scoreboard::Sums::Read(Scores& scores) const {
  scores.loss = Ratio(loss, samples);
  const Errors all = Total();
  scores.columns.clear();
  for (const Errors& column : columns) {
    scores.columns.push_back(
        {std::sqrt(Ratio(column.ours, column.count)), std::sqrt(Ratio(column.baseline, column.count))});
  }
  scores.coverage = Ratio(all.covered, all.intervals);

  double count = 0, right = 0, baseline_right = 0;
  scores.classes.clear();
  for (const ClassCounts& counts : classes) {
    count += counts.actual;
    right += counts.right;
    baseline_right += counts.baseline_right;
    scores.classes.push_back({Ratio(counts.right, counts.predicted), Ratio(counts.right, counts.actual)});
  }
  scores.accuracy = Ratio(right, count);
  scores.baseline_accuracy = Ratio(baseline_right, count);
  scores.error_ratio =
      classes.empty() ? Ratio(all.scaled, all.scaled_baseline) : Ratio(count - right, count - baseline_right);
}

Scoreboard::Scoreboard(size_t columns, size_t classes)
    : zero_{.columns = std::vector<Errors>(columns), .classes = std::vector<ClassCounts>(classes)},
      pending_(zero_),
      recent_(zero_),
      lifetime_(zero_) {}

void Scoreboard::AddClass(int actual, int predicted, int baseline) {
  pending_.classes[predicted].predicted += 1;
  ClassCounts& counts = pending_.classes[actual];
  counts.actual += 1;
  counts.right += predicted == actual ? 1 : 0;
  counts.baseline_right += baseline == actual ? 1 : 0;
}

void Scoreboard::AddLoss(double loss) {
  FollowDrift(loss);
  pending_.loss += loss;
  if (++pending_.samples < kFoldEvery) return;
  recent_.Add(recent_, -kFoldEvery / kRecentMemory);
  recent_.Add(pending_);
  lifetime_.Add(pending_);
  pending_ = zero_;
}

uint32_t Scoreboard::age() const { return static_cast<uint32_t>(std::fmod(lifetime_.samples / kFoldEvery, 0x1p32)); }

void Scoreboard::Amend(uint32_t then, double weight, absl::FunctionRef<double()> score) {
  scratch_ = zero_;
  std::swap(scratch_, pending_);
  if (const double loss = score(); !std::isnan(loss)) pending_.loss = loss;
  std::swap(scratch_, pending_);
  const auto add = [&](Sums& sums, double share) {
    sums.Add(scratch_, weight * share);
    sums.Tidy();
  };
  const uint32_t folds = age() - then;
  if (folds == 0) return add(pending_, 1);
  add(lifetime_, 1);
  add(recent_, std::pow(1 - kFoldEvery / kRecentMemory, folds - 1));
}

void Scoreboard::FollowDrift(double loss) {
  ++losses_;
  if (losses_ > kQuickMemory && slow_loss_ > 0) loss = std::min(loss, kMostLossRatio * std::max(slow_loss_, 0.1));
  quick_loss_ += (loss - quick_loss_) / std::min(losses_, kQuickMemory);
  slow_loss_ += (loss - slow_loss_) / std::min(losses_, kSlowMemory);
  if (!drifting_ && quick_loss_ > kDriftBegins * slow_loss_) {
    drifting_ = true;
    ++drifts_;
  } else if (quick_loss_ < kDriftEnds * slow_loss_) {
    drifting_ = false;
  }
}

void Scoreboard::Transfer(Archive& archive, const Renaming& columns) {
  for (Sums* sums : {&pending_, &recent_, &lifetime_}) {
    archive(sums->samples, sums->loss);
    columns.Transfer(archive, sums->columns);
    archive.Each(sums->classes);
  }
  archive(losses_, quick_loss_, slow_loss_, drifting_, drifts_);
}

void Scoreboard::Read(LearnerStats& stats) const {
  scratch_ = lifetime_;
  scratch_.Add(pending_);
  scratch_.Read(stats.lifetime);
  scratch_ = recent_;
  scratch_.Add(pending_);
  scratch_.Read(stats.recent);
  const Errors all = scratch_.Total();
  for (size_t part = 0; part < kParts; ++part)
    stats.parts[part].error_ratio = Ratio(all.scaled_parts[part], all.scaled_baseline);
  stats.drift = Ratio(quick_loss_, slow_loss_);
  stats.drifts = drifts_;
}

}  // namespace tidemill
