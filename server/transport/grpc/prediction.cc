// The answer to Predict.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "formats/text/time_text.h"
#include "learn/seasons/known_series.h"
#include "transport/grpc/calls.h"

namespace tidemill {
namespace {

// A what-if for other times, such as one in the wrong year, would seem to show that its values make no difference.
absl::Status CheckWhatIfApplies(const KnownSeries& what_if, const Schema& schema, const Result& result) {
  if (result.forecast_times.empty()) return absl::OkStatus();
  std::vector<double> values(result.forecast_times.size() * schema.known_ahead.size(), kMissing);
  what_if.Fill(result.forecast_times, values);
  if (std::ranges::any_of(values, [](double value) { return !std::isnan(value); })) return absl::OkStatus();
  std::string first, last;
  AppendTime(result.forecast_times.front(), first);
  AppendTime(result.forecast_times.back(), last);
  return absl::InvalidArgumentError(
      absl::StrCat("the what-if has no value for the forecast's times, which run from ", first, " to ", last));
}

}  // namespace

Model::PredictionCallback FinishWithPrediction(ServiceState& state, const Schema& schema,
                                               std::span<const KnownValues> what_if, grpc::ByteBuffer& out,
                                               std::function<void(grpc::Status)> finish) {
  KnownSeries supposed(what_if.empty() ? 0 : schema.known_ahead.size());
  for (const KnownValues& row : what_if) supposed.Set(row, kMaxKnownForDevice, kNoTime);
  return [&state, &schema, &out, supposes = !what_if.empty(), supposed = std::move(supposed),
          finish = std::move(finish)](const absl::StatusOr<Result>& result) {
    const absl::Status status =
        result.ok() && supposes ? CheckWhatIfApplies(supposed, schema, *result) : result.status();
    if (!status.ok()) return finish(ToGrpc(state.Refuse(status)));
    v1::PredictResponse response;
    ToProto(schema, *response.mutable_schema());
    ToProto(schema, *result, *response.mutable_result());
    out = ToBytes(response);
    finish(grpc::Status::OK);
  };
}

}  // namespace tidemill
