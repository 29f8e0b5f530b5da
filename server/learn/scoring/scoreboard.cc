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
  scaled_lstm += weight * other.scaled_lstm;
  scaled_ridge += weight * other.scaled_ridge;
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

double Scoreboard::Sums::ErrorRatio(double Errors::* errors) const {
  double sum = 0, baseline = 0;
  for (const Errors& column : columns) {
    sum += column.*errors;
    baseline += column.scaled_baseline;
  }
  return Ratio(sum, baseline);
}

void Scoreboard::Sums::Read(Scores& scores) const {
  scores.loss = Ratio(loss, samples);
  Errors all;
  scores.columns.clear();
  for (const Errors& column : columns) {
    all.Add(column);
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
  scores.error_ratio = classes.empty() ? ErrorRatio(&Errors::scaled) : Ratio(count - right, count - baseline_right);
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
  stats.lstm.error_ratio = scratch_.ErrorRatio(&Errors::scaled_lstm);
  stats.ridge.error_ratio = scratch_.ErrorRatio(&Errors::scaled_ridge);
  stats.drift = Ratio(quick_loss_, slow_loss_);
  stats.drifts = drifts_;
}

}  // namespace tidemill
