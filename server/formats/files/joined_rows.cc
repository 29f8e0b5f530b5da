#include "formats/files/joined_rows.h"

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <utility>

#include "formats/mapping/long_form.h"

namespace tidemill {
namespace {

constexpr size_t kMostWaitingBytes = size_t{64} << 20;

class JoinedRows final : public FileReader<Sample> {
 public:
  explicit JoinedRows(std::unique_ptr<FileReader<Sample>> parts) : parts_(std::move(parts)) {}

  // All that comes before a fault is given out before its error.
  absl::StatusOr<bool> Next(Sample& row) override {
    while (more_.value_or(false) && (waiting_.empty() || (waiting_.front().open && bytes_ < kMostWaitingBytes))) {
      more_ = parts_->Next(part_);
      if (more_.value_or(false)) Take();
    }
    if (waiting_.empty()) return more_;
    Waiting& first = waiting_.front();
    if (first.open) open_.erase(first.sample.device);
    bytes_ -= first.bytes;
    row = std::move(first.sample);
    waiting_.pop_front();
    return true;
  }

  double progress() const override { return parts_->progress(); }
  std::vector<std::string> warnings() const override { return parts_->warnings(); }
  absl::Status CheckNumbers() const override { return parts_->CheckNumbers(); }

 private:
  struct Waiting {
    Sample sample;
    size_t bytes = 0;
    bool open = false;
  };

  void Take() {
    if (!part_.problem.empty()) {
      Queue();
      return;
    }
    Waiting*& open = open_[part_.device];
    if (open != nullptr && JoinPart(part_, open->sample)) return;
    if (open != nullptr) open->open = false;
    open = &Queue();
    open->open = true;
  }

  Waiting& Queue() {
    const size_t bytes = sizeof(Waiting) + sizeof(double) * (part_.values.size() + part_.label.size()) +
                         sizeof(std::string) * part_.categories.size() + 2 * part_.device.size() + part_.id.size() +
                         part_.problem.size();
    bytes_ += bytes;
    waiting_.push_back({part_, bytes});
    return waiting_.back();
  }

  const std::unique_ptr<FileReader<Sample>> parts_;
  absl::StatusOr<bool> more_ = true;
  Sample part_;
  std::deque<Waiting> waiting_;
  absl::flat_hash_map<std::string, Waiting*> open_;  // by device
  size_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<FileReader<Sample>> JoinRows(std::unique_ptr<FileReader<Sample>> parts) {
  return std::make_unique<JoinedRows>(std::move(parts));
}

}  // namespace tidemill
