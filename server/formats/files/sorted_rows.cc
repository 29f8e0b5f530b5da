#include "formats/files/sorted_rows.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <queue>
#include <utility>

#include "base/archive.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kLeastSortBuffer = 4096, kMostSortBuffer = size_t{1} << 20;

// A packed row is this, and then `bytes` of the rest.
struct RowHead {
  Nanos time = kNoTime;
  uint64_t bytes = 0;
};

void TransferRest(Archive& archive, Sample& row) {
  archive(row.device, row.id, row.values, row.categories, row.label, row.problem, row.text, row.tokens);
}

RowHead HeadOf(std::string_view packed) {
  RowHead head;
  std::memcpy(&head, packed.data(), sizeof head);
  return head;
}

// It has no name, so it goes with the process however that ends.
class SpillFile {
 public:
  SpillFile() = default;
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  uint64_t size() const { return size_; }

  absl::Status Append(std::string_view bytes) {
    if (descriptor_ < 0) {
      std::string path = folder_ + "/tidemill-sort-XXXXXX";
      descriptor_ = mkostemp(path.data(), O_CLOEXEC);
      if (descriptor_ < 0) return Failure();
      unlink(path.c_str());
    }
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return Failure();
      bytes.remove_prefix(count);
      size_ += count;
    }
    return absl::OkStatus();
  }

  // Appends to `out`.
  absl::Status Read(uint64_t offset, size_t bytes, std::string& out) const {
    out.resize(out.size() + bytes);
    while (bytes > 0) {
      const ssize_t count = pread(descriptor_, out.data() + out.size() - bytes, bytes, static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return Failure();
      bytes -= count;
      offset += count;
    }
    return absl::OkStatus();
  }

 private:
  static std::string Folder() {
    const char* const named = std::getenv("TMPDIR");
    return named != nullptr && *named != '\0' ? named : "/tmp";
  }

  absl::Status Failure() const {
    return absl::UnavailableError(absl::StrCat("cannot sort by way of a temporary file in ", folder_, ": ",
                                               std::strerror(errno), ". Set TMPDIR to a folder with room"));
  }

  const std::string folder_ = Folder();
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

class SortedRows final : public FileReader<Sample> {
 public:
  SortedRows(std::vector<std::string> paths, OpenRows open, size_t memory)
      : paths_(std::move(paths)), open_(std::move(open)), memory_(memory) {}

  absl::StatusOr<bool> Next(Sample& row) override {
    if (!std::exchange(begun_, true)) TIDEMILL_RETURN_IF_ERROR(ReadAll());
    if (given_ == rows_) return false;
    if (runs_.empty()) {
      Unpack(std::string_view(packed_).substr(places_[given_++].second), row);
      return true;
    }
    const size_t index = heads_.top().second;
    heads_.pop();
    Run& run = runs_[index];
    const size_t bytes = sizeof(RowHead) + HeadOf(run.unread()).bytes;
    TIDEMILL_RETURN_IF_ERROR(Buffer(run, bytes));
    Unpack(run.unread(), row);
    run.used += bytes;
    ++given_;
    TIDEMILL_RETURN_IF_ERROR(Offer(index));
    return true;
  }

  double progress() const override { return rows_ == 0 ? 0 : static_cast<double>(given_) / static_cast<double>(rows_); }
  std::vector<std::string> warnings() const override { return warnings_; }
  absl::Status CheckNumbers() const override { return numbers_; }

 private:
  // A time, and what settles a tie: an offset into `packed_`, or an index into `runs_`.
  using Place = std::pair<Nanos, size_t>;

  // A sorted stretch of the spill file.
  struct Run {
    std::string_view unread() const { return std::string_view(buffer).substr(used); }

    uint64_t next = 0, end = 0;
    std::string buffer;
    size_t used = 0;
  };

  absl::Status ReadAll() {
    for (const std::string& path : paths_) TIDEMILL_RETURN_IF_ERROR(ReadFile(path));
    if (runs_.empty()) {
      std::ranges::sort(places_);
      return absl::OkStatus();
    }
    TIDEMILL_RETURN_IF_ERROR(Spill());
    packed_.shrink_to_fit();
    places_.shrink_to_fit();
    for (size_t index = 0; index < runs_.size(); ++index) TIDEMILL_RETURN_IF_ERROR(Offer(index));
    return absl::OkStatus();
  }

  absl::Status ReadFile(const std::string& path) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<FileReader<Sample>> reader, open_(path));
    for (Sample row;;) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(row));
      if (!more) break;
      if (!row.problem.empty() && paths_.size() > 1) row.problem = AboutFile(path, row.problem);
      if (packed_.size() + places_.size() * sizeof(Place) >= memory_) TIDEMILL_RETURN_IF_ERROR(Spill());
      Pack(row);
    }
    for (std::string& warning : reader->warnings()) warnings_.push_back(std::move(warning));
    numbers_.Update(reader->CheckNumbers());
    return absl::OkStatus();
  }

  void Pack(Sample& row) {
    const size_t start = packed_.size();
    packed_.resize(start + sizeof(RowHead));
    Archive archive = Archive::Writing(packed_);
    TransferRest(archive, row);
    const RowHead head{row.time, packed_.size() - start - sizeof(RowHead)};
    std::memcpy(packed_.data() + start, &head, sizeof head);
    places_.emplace_back(row.time, start);
    ++rows_;
  }

  static void Unpack(std::string_view packed, Sample& row) {
    const RowHead head = HeadOf(packed);
    row.Clear();
    row.time = head.time;
    Archive archive = Archive::Reading(packed.substr(sizeof head, head.bytes));
    TransferRest(archive, row);
  }

  absl::Status Spill() {
    std::ranges::sort(places_);
    const uint64_t start = spill_.size();
    std::string chunk;
    for (const Place& place : places_) {
      const std::string_view packed = std::string_view(packed_).substr(place.second);
      chunk += packed.substr(0, sizeof(RowHead) + HeadOf(packed).bytes);
      if (chunk.size() < kMostSortBuffer && &place != &places_.back()) continue;
      TIDEMILL_RETURN_IF_ERROR(spill_.Append(chunk));
      chunk.clear();
    }
    runs_.push_back({.next = start, .end = spill_.size()});
    packed_.clear();
    places_.clear();
    return absl::OkStatus();
  }

  // Sees that `bytes` of the run are at hand.
  absl::Status Buffer(Run& run, size_t bytes) {
    if (run.unread().size() >= bytes) return absl::OkStatus();
    run.buffer = std::string(run.unread());
    run.buffer.shrink_to_fit();  // or each run would keep room for its longest row
    run.used = 0;
    const size_t share = std::clamp(memory_ / runs_.size(), kLeastSortBuffer, kMostSortBuffer);
    const size_t count = std::min<uint64_t>(std::max(bytes, share) - run.buffer.size(), run.end - run.next);
    return spill_.Read(std::exchange(run.next, run.next + count), count, run.buffer);
  }

  // Enters the run's next row, if it has one, for the merge.
  absl::Status Offer(size_t index) {
    Run& run = runs_[index];
    if (run.unread().empty() && run.next == run.end) {
      std::string().swap(run.buffer);
      return absl::OkStatus();
    }
    TIDEMILL_RETURN_IF_ERROR(Buffer(run, sizeof(RowHead)));
    heads_.emplace(HeadOf(run.unread()).time, index);
    return absl::OkStatus();
  }

  const std::vector<std::string> paths_;
  const OpenRows open_;
  const size_t memory_;
  bool begun_ = false;
  uint64_t rows_ = 0, given_ = 0;
  std::string packed_;  // the rows that are in no run
  std::vector<Place> places_;
  SpillFile spill_;
  std::vector<Run> runs_;
  std::priority_queue<Place, std::vector<Place>, std::greater<>> heads_;
  std::vector<std::string> warnings_;
  absl::Status numbers_;
};

}  // namespace

std::unique_ptr<FileReader<Sample>> SortRows(std::vector<std::string> paths, OpenRows open, size_t memory) {
  return std::make_unique<SortedRows>(std::move(paths), std::move(open), memory);
}

}  // namespace tidemill
