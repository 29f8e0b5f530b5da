#include "app/serve/database_sinks.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/status.h"

namespace tidemill {

absl::StatusOr<DatabaseSinks::Opened> DatabaseSinks::OpenNew(const std::vector<SinkOptions>& wanted,
                                                             DataDir& data_dir) const {
  Opened opened;
  for (const SinkOptions& options : wanted) {
    const auto named = [&](const auto& sink) { return sink->options().name == options.name; };
    if (!options.is_database() || std::ranges::any_of(sinks_, named)) continue;
    TIDEMILL_ASSIGN_OR_RETURN(opened.emplace_back(), DatabaseSink::Open(options, data_dir));
  }
  return opened;
}

// The new ones follow before the old ones leave, so that no result falls between a sink and its successor.
absl::Status DatabaseSinks::Adopt(const std::vector<SinkOptions>& wanted, Opened opened,
                                  std::span<const ServedModel> models) {
  for (const auto& sink : opened) {
    for (const ServedModel& served : models) sink->Follow(served);
  }
  Opened gone;
  absl::Status changed;
  const auto options_for = [&](const DatabaseSink& sink) {
    const auto found = std::ranges::find(wanted, sink.options().name, &SinkOptions::name);
    return found != wanted.end() && found->is_database() ? &*found : nullptr;
  };
  for (const auto& sink : sinks_) {
    const SinkOptions* const options = options_for(*sink);
    // It may keep a connection that was made with certificates that have been replaced.
    if (options != nullptr && (*options != sink->options() || options->tls != TlsFiles())) {
      changed.Update(sink->Change(*options));
    }
  }
  const std::lock_guard lock(mutex_);  // which is let go before `gone` is closed
  for (auto& sink : sinks_) (options_for(*sink) != nullptr ? opened : gone).push_back(std::move(sink));
  sinks_ = std::move(opened);
  std::ranges::sort(sinks_, {}, [](const auto& sink) { return sink->options().name; });
  return changed;
}

void DatabaseSinks::Follow(const ServedModel& served) {
  for (const auto& sink : sinks_) sink->Follow(served);
}

void DatabaseSinks::Leave(const Model& model) {
  for (const auto& sink : sinks_) sink->Leave(model);
}

std::vector<SinkStatus> DatabaseSinks::status() const {
  std::vector<SinkStatus> all;
  const std::lock_guard lock(mutex_);
  std::ranges::transform(sinks_, std::back_inserter(all), &DatabaseSink::status);
  return all;
}

}  // namespace tidemill
