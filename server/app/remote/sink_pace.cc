#include "app/remote/sink_pace.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>
#include <utility>

namespace tidemill {
namespace {

constexpr uint64_t kBatchesBetweenLooks = 8;

}  // namespace

// If the service cannot be asked, the stream of samples will say why.
void SinkPace::BeforeBatch() {
  const bool first = batches_ == 0;
  if (batches_++ % kBatchesBetweenLooks != 0 || (!first && given_up_.empty())) return;
  for (auto status = remote_.Describe(); status.ok(); status = remote_.Describe()) {
    const auto& sinks = status->sinks();
    for (const v1::SinkStatus& sink : sinks) given_up_.try_emplace(sink.name(), sink.lost() + sink.refused());
    const auto crowded = std::find_if(sinks.begin(), sinks.end(), [](const v1::SinkStatus& sink) {
      return sink.backlog_bytes() > sink.max_backlog_bytes() / 2;
    });
    if (crowded == sinks.end()) return;
    if (!std::exchange(told_, true)) {
      std::cerr << "waiting for the sink " << crowded->name() << ", whose backlog is half full"
                << (crowded->failure().empty() ? "" : ": " + crowded->failure()) << "\n";
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

std::string SinkPace::Summary(uint64_t repeated) const {
  std::string text;
  if (given_up_.empty()) return text;
  if (repeated > 0) {
    text = "duplicate and late samples are not written to a database, even if `replay --save` is what learnt them\n";
  }
  const v1::GetStatusResponse status = remote_.Describe().value_or(v1::GetStatusResponse());
  for (const v1::SinkStatus& sink : status.sinks()) {
    const auto before = given_up_.find(sink.name());
    const uint64_t given_up = sink.lost() + sink.refused();
    if (before != given_up_.end() && given_up > before->second) {
      absl::StrAppend(&text, "the sink ", sink.name(), " has given up ", Grouped(given_up - before->second),
                      " rows meanwhile; the service's log says why\n");
    }
    if (sink.waiting() == 0) continue;
    absl::StrAppend(&text, "the sink ", sink.name(), " has ", Grouped(sink.waiting()), " rows yet to write",
                    sink.failure().empty() ? "" : ", and is failing: " + sink.failure(), "\n");
  }
  return text;
}

}  // namespace tidemill
