#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "app/remote/remote.h"

namespace tidemill {

// Holds a sender of files back while a database's backlog is more than half full. The service holds up nobody for a
// database, and a history comes far faster than one takes it, so its rows would otherwise be lost.
class SinkPace {
 public:
  // `remote` must outlive it.
  explicit SinkPace(const Remote& remote) : remote_(remote) {}

  void BeforeBatch();
  // A line for each sink that has lost rows since the first batch, or that does not have them all yet.
  // `repeated` is the number of samples that were duplicates or late.
  std::string Summary(uint64_t repeated) const;

 private:
  const Remote& remote_;
  uint64_t batches_ = 0;
  std::map<std::string, uint64_t> given_up_;  // by each sink, before the first batch
  bool told_ = false;
};

}  // namespace tidemill
