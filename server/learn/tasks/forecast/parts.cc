#include "learn/tasks/forecast/parts.h"

#include <algorithm>
#include <cmath>

#include "learn/tasks/forecast/ridge_part.h"

namespace tidemill {
namespace {

class LstmPart final : public ForecastPart {
 public:
  void Answer(std::span<const float> network, PartState* /*state*/, std::span<float> forecast) override {
    std::ranges::transform(network, forecast.begin(),
                           [](float output) { return std::isfinite(output) ? std::clamp(output, -1e6F, 1e6F) : 0; });
  }
};

}  // namespace

ByPart<std::unique_ptr<ForecastPart>> MakeForecastParts(const LearnerOptions& options,
                                                        const TrainingSchedule& schedule) {
  return {std::make_unique<LstmPart>(), MakeRidgePart(options, schedule)};
}

}  // namespace tidemill
