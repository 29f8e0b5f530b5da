#include "learn/tasks/forecast/parts/parts.h"

#include <algorithm>
#include <cmath>

#include "learn/tasks/forecast/parts/ridge_part.h"
#include "learn/tasks/forecast/parts/season_part.h"

namespace tidemill {
namespace {

class LstmPart final : public ForecastPart {
 public:
  void Prepare(std::span<const float> network, PartState* /*state*/, ForecastBasis& basis) override {
    std::ranges::transform(network, basis.parts[kLstmPart].begin(), [](float output) {
      return std::abs(output) < INFINITY ? std::min(std::max(output, -1e6F), 1e6F) : 0;
    });
  }
};

}  // namespace

ByPart<std::unique_ptr<ForecastPart>> MakeForecastParts(const LearnerOptions& options, Shards& shards) {
  return {std::make_unique<LstmPart>(), MakeRidgePart(options, shards), MakeSeasonPart(options, shards)};
}

}  // namespace tidemill
