#include "transport/request_room.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "base/memory_limit.h"

namespace tidemill {

struct RequestRoom::Share {
  explicit Share(std::shared_ptr<std::atomic<size_t>> all) : leased(std::move(all)) {}
  Share(const Share&) = delete;
  ~Share() { *leased -= bytes; }

  const std::shared_ptr<std::atomic<size_t>> leased;
  size_t bytes = 0;
};

absl::Status RequestRoom::Resize(Lease& lease, size_t bytes) {
  if (bytes > most_) {
    return absl::InvalidArgumentError(absl::StrCat("the request would take ", SizeText(bytes), ", and all may take ",
                                                   SizeText(most_), " together; split it, or raise max_memory"));
  }
  if (lease == nullptr) lease = std::make_shared<Share>(leased_);
  size_t leased = *leased_;
  do {
    if (leased - lease->bytes + bytes > most_) {
      return absl::ResourceExhaustedError(
          absl::StrCat("unanswered requests may take ", SizeText(most_),
                       " of max_memory together; send this one when others are answered"));
    }
  } while (!leased_->compare_exchange_weak(leased, leased - lease->bytes + bytes));
  lease->bytes = bytes;
  return absl::OkStatus();
}

}  // namespace tidemill
