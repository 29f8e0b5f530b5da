#include <utility>
#include <vector>

#include "base/status.h"
#include "formats/mapping/topic.h"
#include "formats/results/incident_json.h"
#include "transport/sinks/receivers.h"

namespace tidemill {
namespace {

class TopicReceiver final : public IncidentReceiver {
 public:
  TopicReceiver(TopicTemplate topic, std::string model, AcknowledgedPublisher publish)
      : topic_(std::move(topic)), model_(std::move(model)), publish_(std::move(publish)) {}

  // An attempt costs nothing while there is no connection.
  Traits traits() const override { return {.longest_pause = kSecond}; }

  Receipt Send(std::span<const Notice> notices, const std::function<bool()>& /*cancelled*/) override {
    std::vector<std::string> topics(notices.size()), payloads(notices.size());
    std::vector<SinkRecord> records(notices.size());
    for (size_t i = 0; i < notices.size(); ++i) {
      topic_.Render(DeviceOrFleet(notices[i].record.device), topics[i]);
      AppendJson(model_, notices[i].record, payloads[i]);
      records[i] = {topics[i], payloads[i]};
    }
    const auto [taken, next] = publish_(records);
    if (next == Acknowledged::Next::kImpossible)
      return {taken, Receipt::Failure::kRefused, "the broker can never take it"};
    if (next == Acknowledged::Next::kDenied)
      return {taken, Receipt::Failure::kDenied, "the broker refuses it; check its access rules"};
    if (taken > 0) return {.taken = taken};
    return {.failure = Receipt::Failure::kAway, .why = "the broker is away, or does not acknowledge them"};
  }

 private:
  const TopicTemplate topic_;
  const std::string model_;
  const AcknowledgedPublisher publish_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeTopicReceiver(const std::string& topic, std::string model,
                                                                    AcknowledgedPublisher publish) {
  TIDEMILL_ASSIGN_OR_RETURN(TopicTemplate parsed, TopicTemplate::Parse(topic));
  return std::make_unique<TopicReceiver>(std::move(parsed), std::move(model), std::move(publish));
}

}  // namespace tidemill
