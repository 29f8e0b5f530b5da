#include "formats/mapping/long_form.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>

namespace tidemill {
namespace {

// Either may be empty.
bool Clash(std::span<const double> ours, std::span<const double> theirs, bool may_repeat) {
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    if (!std::isnan(ours[i]) && !std::isnan(theirs[i]) && !(may_repeat && ours[i] == theirs[i])) return true;
  }
  return false;
}

void FillIn(const std::vector<double>& part, std::vector<double>& whole) {
  if (whole.size() < part.size()) whole.resize(part.size(), kMissing);
  for (size_t i = 0; i < part.size(); ++i) {
    if (!std::isnan(part[i])) whole[i] = part[i];
  }
}

}  // namespace

bool JoinPart(const Sample& part, Sample& sample) {
  if (!part.problem.empty() || !sample.problem.empty()) return false;
  const bool timed = part.time != kNoTime;
  if (part.time != sample.time || part.device != sample.device || (!timed && part.id != sample.id)) return false;
  if (Clash(part.values, sample.values, timed) || Clash(part.label, sample.label, /*may_repeat=*/true)) return false;
  for (size_t i = 0; i < part.categories.size(); ++i) {
    const std::string &ours = part.categories[i], &theirs = sample.categories[i];
    if (!ours.empty() && !theirs.empty() && ours != theirs) return false;
  }
  FillIn(part.values, sample.values);
  FillIn(part.label, sample.label);
  for (size_t i = 0; i < part.categories.size(); ++i) {
    if (!part.categories[i].empty()) sample.categories[i] = part.categories[i];
  }
  if (sample.id.empty()) sample.id = part.id;
  return true;
}

void JoinParts(Reusable<Sample>& samples, size_t first) {
  if (samples.size() < first + 2) return;
  const auto place = [](const Sample& part) {
    return std::tuple(part.time, std::string_view(part.device), !part.problem.empty());
  };
  const std::span<Sample> parts(samples.begin() + first, samples.end());
  if (!std::ranges::is_sorted(parts, {}, place)) std::ranges::stable_sort(parts, {}, place);
  size_t last = 0;
  for (size_t i = 1; i < parts.size(); ++i) {
    if (JoinPart(parts[i], parts[last])) continue;
    ++last;
    if (last != i) std::swap(parts[last], parts[i]);
  }
  samples.Resize(first + last + 1);
}

}  // namespace tidemill
