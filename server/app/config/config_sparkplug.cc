#include "app/config/config_sparkplug.h"

#include <string>

#include "base/status.h"
#include "formats/sparkplug/address.h"

namespace tidemill {

void HoldSparkplugInputs(ConfigTable table, LearnerOptions& learner) {
  ConfigTable source = table.Table("source");
  std::string format;
  if (source.HasText("format")) source.Read("format", format);
  if (learner.resample <= 0 || format != kSparkplugFormat.name) return;
  for (const std::string& input : learner.schema.inputs) learner.aggregate.try_emplace(input, Aggregate::kHold);
}

void CompleteSparkplugSource(ConfigTable table, const LearnerOptions& learner, SourceOptions& source) {
  if (source.format != &kSparkplugFormat) return;
  if (!table.Has("topic")) source.topic = sparkplug::kAllTopics;
  if (!source.topic.empty()) {
    const absl::Status status = sparkplug::WholeNodes(source.topic).status();
    if (!status.ok()) table.Refuse("topic", Message(status));
  }
  if (learner.schema.kind().sequence_network())
    table.Refuse("format", R"(carries no windows, text or tokens; use "json" or "protobuf")");
  for (const auto& [input, how] : learner.aggregate) {
    if (how == Aggregate::kSum || how == Aggregate::kMean) source.uncarried.push_back(input);
  }
}

}  // namespace tidemill
