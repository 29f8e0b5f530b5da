// Between the messages of tidemill.v1 and the service's own types. Every function reuses the memory of what it fills.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "base/result.h"
#include "base/reusable.h"
#include "base/sample.h"
#include "base/schema.h"
#include "tidemill/v1/service.pb.h"

namespace tidemill {

// `text`, or an escaped copy if it is not UTF-8: one such string would make a whole message unreadable.
std::string WireText(std::string_view text);

// What the service does.

// InvalidArgument if one message may not hold that many samples.
absl::Status CheckBatchSize(const Schema& schema, size_t samples);
// Adds one sample for each of the batch's, with a `problem` where it cannot be read. A column that is missing or
// ambiguous is every sample's problem, and is returned too. The caller sets `arrival`.
absl::Status ReadSamples(const v1::SampleBatch& batch, const Schema& schema, std::string_view default_device,
                         Reusable<Sample>& samples);
// InvalidArgument for a model that takes no labels apart from its samples.
absl::Status CheckTakesLabels(const Schema& schema);
// Adds one label for each of the request's, or none if it cannot be read as a whole.
absl::Status ReadLabels(const v1::AddLabelsRequest& request, const Schema& schema, Nanos arrival,
                        Reusable<Label>& labels);
void ToProto(const Schema& schema, v1::Schema& out);
// `out` must be clear.
void ToProto(const Schema& schema, const Result& result, v1::Result& out);
void ToProto(const LabelAnswer& answer, v1::LabelAnswer& out);

// What a client does.

// Empties `batch` and names its model and columns.
void StartBatch(const Schema& schema, v1::SampleBatch& batch);
// `out` must be clear.
void ToProto(const Schema& schema, const Sample& sample, v1::Sample& out);
void ToProto(const Schema& schema, const Label& label, v1::Label& out);
Schema FromProto(const v1::Schema& schema);
void FromProto(const Schema& schema, const v1::Result& result, Result& out);
LabelAnswer FromProto(const v1::LabelAnswer& answer);

}  // namespace tidemill
