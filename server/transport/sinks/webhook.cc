#include <utility>

#include "base/status.h"
#include "formats/results/incident_json.h"
#include "transport/sinks/http_poster.h"
#include "transport/sinks/receivers.h"

namespace tidemill {
namespace {

class Webhook final : public IncidentReceiver {
 public:
  Webhook(std::unique_ptr<HttpPoster> poster, std::string model)
      : poster_(std::move(poster)), model_(std::move(model)) {}

  Traits traits() const override { return {}; }

  // It returns after a second, so that a crash repeats little however slow the receiver is.
  Receipt Send(std::span<const Notice> notices, const std::function<bool()>& cancelled) override {
    const Nanos deadline = SteadyTime() + kSecond;
    size_t taken = 0;
    do {
      std::string body;
      AppendJson(model_, notices[taken].record, body);
      Receipt receipt = poster_->Post("application/json", body, cancelled);
      if (receipt.taken == 0) {
        receipt.taken = taken;
        return receipt;
      }
    } while (++taken < notices.size() && SteadyTime() < deadline && !cancelled());
    return {.taken = taken};
  }

 private:
  const std::unique_ptr<HttpPoster> poster_;
  const std::string model_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeWebhook(const SinkOptions& options, std::string model) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<HttpPoster> poster, HttpPoster::Create(options));
  return std::make_unique<Webhook>(std::move(poster), std::move(model));
}

}  // namespace tidemill
