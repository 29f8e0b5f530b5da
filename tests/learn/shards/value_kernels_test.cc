// Each kernel, on each instruction set and for lists of any length, against plain code.

#include "learn/kernels/value_kernels.h"

#include <gmock/gmock.h>

#include <numeric>

#include "base/random.h"
#include "learn/features/fixed_point.h"
#include "learn/features/input_encoder.h"
#include "learn/fleet/error_trend.h"
#include "learn/scoring/scoreboard.h"
#include "learn/tasks/forecast/first_step_rules.h"
#include "learn/tasks/forecast/open_forecasts.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::NanSensitiveDoubleNear;
using testing::NanSensitiveFloatNear;
using testing::Pointwise;

constexpr size_t kValues = 15;  // takes vectors of every width

struct OwnReadings {
  std::vector<double> doubles = std::vector<double>(2 * kValues);
  std::vector<float> floats = std::vector<float>(2 * kValues);

  Readings view() { return {doubles.data(), &doubles[kValues], floats.data(), &floats[kValues]}; }
};

class EachInstructionSet : public testing::TestWithParam<ValueKernels> {
 protected:
  // Inputs wander, rest at 0, stay constant, jump, and go missing.
  double Value(size_t input, int step) {
    const uint32_t draw = random_.Below(150);
    if (draw < 3) return draw == 0 ? 1e4 * random_.Normal() : kMissing;
    const double wave = std::sin(step / 9.0 + static_cast<double>(input)) + 0.1 * random_.Normal();
    return input % 5 == 0 ? std::max(wave, 0.0) : input % 5 == 1 ? 7 : wave + (step > 300 && input % 5 == 2 ? 500 : 3);
  }

  Random random_{1};
};

size_t LeaveAll(Columns<InputFields>& inputs, const InputEncoding& encoding) {
  std::iota(encoding.odd, encoding.odd + inputs.size(), 0);
  return inputs.size();
}

TEST_P(EachInstructionSet, EncodesAsTheScalarCodeDoes) {
  for (const Scaling scaling : {Scaling::kDevice, Scaling::kFleet, Scaling::kNone}) {
    LearnerOptions options = ForecastOptions(kValues);
    options.training.scaling = scaling;
    options.cyclic = {{"x3", 2}};
    ValueKernels scalar = GetParam();
    scalar.encode = LeaveAll;
    struct Side {
      InputEncoder encoder;
      InputStates states{kValues};
      InputEncoder::Work work;
      OwnReadings readings;
      std::vector<float> features = std::vector<float>(3 * kValues + 7);
    };
    Side ours{InputEncoder(options, GetParam())}, plain{InputEncoder(options, scalar)};
    for (int step = 0; step < 600; ++step) {
      std::vector<double> values(kValues);
      for (size_t input = 0; input < kValues; ++input) values[input] = Value(input, step);
      for (Side* side : {&ours, &plain}) {
        for (size_t input = 0; input < kValues && scaling == Scaling::kFleet; ++input)
          side->encoder.PinScale(input, {2, 1.5, 0.3});
        side->encoder.Encode(values, step * kMinute, 1, side->states, side->features, side->readings.view(),
                             side->work);
      }
      ASSERT_THAT(ours.features, Pointwise(NanSensitiveFloatNear(1e-5), plain.features)) << step;
      ASSERT_THAT(ours.readings.floats, Pointwise(NanSensitiveFloatNear(1e-5), plain.readings.floats)) << step;
      ASSERT_THAT(ours.readings.doubles, Pointwise(NanSensitiveDoubleNear(1e-9), plain.readings.doubles)) << step;
      ASSERT_THAT(ours.work.changes, Pointwise(NanSensitiveDoubleNear(1e-9), plain.work.changes)) << step;
    }
  }
}

TEST_P(EachInstructionSet, ConvertsToAndFromFixedPoint) {
  std::vector<float> scaled(47), back(47);
  for (float& value : scaled) value = static_cast<float>(6 * random_.Normal());
  std::vector<int16_t> fixed(47);
  GetParam().to_fixed(scaled.data(), scaled.size(), fixed.data());
  GetParam().from_fixed(fixed.data(), fixed.size(), back.data());
  for (size_t i = 0; i < scaled.size(); ++i) {
    EXPECT_EQ(fixed[i], ToFixed(scaled[i]));
    EXPECT_EQ(back[i], FromFixed(fixed[i]));
  }
}

TEST_P(EachInstructionSet, SettlesFirstSteps) {
  DeviceForecasts device = NoForecasts(kValues);
  std::vector<ErrorTrend> trends(kValues);
  std::vector<float> usual(kValues, 1);
  for (int step = 0; step < 300; ++step) {
    std::vector<double> errors(kValues);
    double loss = 0, count = 0;
    for (size_t target = 0; target < kValues; ++target) {
      const double unit = device.first[FirstStepFields::kSize][target] = target == 4 ? 0 : 0.2 + random_.Uniform();
      errors[target] = step == 7 ? kMissing : Value(target, step) - 3;
      if (std::isnan(errors[target])) continue;
      const double size = unit > 0 ? std::min<double>(std::abs(errors[target]) / unit, kLargestError) : 0;
      loss += LossOf(step % 2 == 0 ? Loss::kHuber : Loss::kSquared, size);
      count += 1;
      trends[target].Add(size * unit, kDay);
      if (unit > 0) usual[target] += kUsualErrorRate * (static_cast<float>(size) - usual[target]);
    }
    const double delta = step % 2 == 0 ? kHuberDelta : INFINITY;
    ASSERT_THAT(GetParam().settle(device.first, {errors.data(), delta, ErrorTrend::Longest(kDay)}),
                NanSensitiveDoubleNear(loss / count, 1e-9));
  }
  for (size_t target = 0; target < kValues; ++target) {
    EXPECT_THAT(device.trend(target).ratio(), NanSensitiveDoubleNear(trends[target].ratio(), 1e-5));
    EXPECT_NEAR(device.interval(target).error, usual[target], 1e-4);
  }
}

TEST_P(EachInstructionSet, GivesABlendAndAnIntervalWithinTheBounds) {
  DeviceForecasts device = NoForecasts(kValues);
  OwnReadings own;
  const Readings readings = own.view();
  const std::vector<float> lstm(kValues, -1), ridge(kValues, -2), factors(kValues, 2);
  std::vector<double> actuals(kValues, 1), min(kValues, -INFINITY), resting(kValues, 0), max(kValues, INFINITY);
  std::vector<double> values(kValues), lower(kValues), upper(kValues);
  for (size_t target = 0; target < kValues; ++target) {
    device.SetEach(FirstStepFields::kWeights, target, {0.5, 0.25});
    readings.level[target] = 1;
    readings.step[target] = target % 4 == 3 ? 0 : 0.7;
    readings.sign[target] = static_cast<float>(target % 4 == 1 ? Sign::kRestsAtZero : Sign::kSigned);
    if (target % 4 == 2) max[target] = 1.1;
  }
  GetParam().give(device.first, {actuals.data(),
                                 readings,
                                 {lstm.data(), ridge.data()},
                                 factors.data(),
                                 min.data(),
                                 resting.data(),
                                 max.data(),
                                 values.data(),
                                 lower.data(),
                                 upper.data()});
  const double half = 0.7 * 2 * (1 + kLeastError);
  for (size_t target = 0; target < kValues; ++target) {
    const std::array<std::array<double, 3>, 4> wanted = {
        {{0.3 - half, 0.3, 0.3 + half}, {0, 0.3, 0.3 + half}, {0.3 - half, 0.3, 1.1}, {1, 1, 1}}};
    EXPECT_THAT((std::array{lower[target], values[target], upper[target]}),
                Pointwise(NanSensitiveDoubleNear(1e-6), wanted[target % 4]));
    EXPECT_TRUE(target % 4 != 1 || lower[target] == 0);
    EXPECT_TRUE(target % 4 != 2 || upper[target] == 1.1);
  }
}

TEST_P(EachInstructionSet, FollowsEachInputAsIfItWereAlone) {
  using In = EnvelopeFields;
  Columns<In> together(kValues);
  std::vector<Columns<In>> alone;
  const auto widen = [](Columns<In>& inputs) {
    for (size_t view = 0; view < In::kViews; ++view) {
      std::fill_n(inputs(In::kHigh, view), inputs.size(), 2);
      std::fill_n(inputs(In::kLow, view), inputs.size(), view < In::kError ? -2 : 0);
    }
  };
  widen(together);
  while (alone.size() < kValues) widen(alone.emplace_back(1));
  const ValueKernels scalar = SupportedValueKernels().back();
  std::vector<float> excess(kValues), wanted(kValues);
  float largest = 0;
  for (int step = 0; step < 400; ++step) {
    std::vector<double> values, errors;
    for (size_t input = 0; input < kValues; ++input) {
      values.push_back(Value(input, step));
      errors.push_back(input % 2 == 0 ? kMissing : 0.1 * random_.Normal());
      scalar.follow(alone[input], &values[input], &errors[input], &wanted[input]);
    }
    GetParam().follow(together, values.data(), errors.data(), excess.data());
    ASSERT_THAT(excess, Pointwise(NanSensitiveFloatNear(1e-5), wanted)) << step;
    largest = std::max(largest, std::ranges::max(excess));
    ASSERT_TRUE(step >= In::kWarmUp || largest == 0);
  }
  EXPECT_GT(largest, 1);
}

TEST_P(EachInstructionSet, SumsAndPredictsForTheRidge) {
  std::vector<float> pasts(kRidgeExamples * kRidgeLags);
  for (float& value : pasts) value = static_cast<float>(random_.Normal());
  std::vector<double> sums(kRidgeLags, 2), wanted(kRidgeLags, 1);
  std::vector<int16_t> past;
  std::vector<float> forecast(3), wanted_forecast(3);
  for (int lag = 0; lag < kRidgeLags; ++lag) {
    for (int example = 0; example < kRidgeExamples; ++example)
      wanted[lag] += pasts[example * kRidgeLags + lag] * pasts[example * kRidgeLags + 5];
    past.push_back(ToFixed(static_cast<float>(random_.Normal())));
    for (int step = 0; step < 3; ++step) wanted_forecast[step] += FromFixed(past[lag]) * pasts[step * kRidgeLags + lag];
  }
  GetParam().ridge_add(pasts.data(), &pasts[5], kRidgeLags, 0.5, sums.data());
  GetParam().ridge_predict(past.data(), pasts.data(), 3, forecast.data());
  EXPECT_THAT(sums, Pointwise(NanSensitiveDoubleNear(1e-4), wanted));
  EXPECT_THAT(forecast, Pointwise(NanSensitiveFloatNear(1e-4), wanted_forecast));
}

INSTANTIATE_TEST_SUITE_P(All, EachInstructionSet, testing::ValuesIn(SupportedValueKernels()),
                         [](const auto& each) { return std::string(each.param.name); });

}  // namespace
}  // namespace tidemill
