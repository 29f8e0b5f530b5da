#include "app/replay/replay_reader.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <filesystem>
#include <functional>
#include <mutex>
#include <numeric>
#include <optional>
#include <thread>

#include "base/random.h"
#include "base/ring.h"
#include "base/status.h"
#include "formats/files/file_reader.h"

namespace tidemill {
namespace {

using RowPointer = std::unique_ptr<ReplayRow>;
using Warn = std::function<void(std::string)>;

// A thread that waits is woken for this much, and not for each small row.
constexpr size_t kWakeRows = 128, kWakeBytes = size_t{1} << 20;
constexpr std::chrono::milliseconds kPatience(50);
constexpr uint64_t kSizeOfPipe = 1 << 20;
constexpr size_t kMostWarnings = 50;

// How often a shuffle draws from a file, against the others. Never 0.
uint64_t ShareOf(const std::string& path) {
  std::error_code unknown;
  const uint64_t size = std::filesystem::file_size(path, unknown);
  return unknown || path == "-" ? kSizeOfPipe : size + 1;
}

// Gives the bytes in use. Rows are used again, and would otherwise each end up with room for the longest.
template <typename List>
size_t Fit(List& list) {
  if (list.capacity() > 2 * list.size() + 64) list.shrink_to_fit();
  return list.size() * sizeof list[0];
}

size_t Fit(Sample& sample) {
  size_t bytes = sizeof(ReplayRow) + Fit(sample.values) + Fit(sample.tokens) + Fit(sample.text) + Fit(sample.label) +
                 Fit(sample.categories) + sample.device.size() + sample.id.size() + sample.problem.size();
  for (const std::string& category : sample.categories) bytes += category.size();
  return bytes;
}

// The rows of the files, epoch after epoch. For a shuffle it opens them in a random order, several at a time, and draws
// from each in proportion to its size, so that a small one is spread as widely as a large one.
class Shards {
 public:
  // Is shown each file's reader at its end, in the first epoch.
  using Review = std::function<void(const FileReader<Sample>&)>;

  Shards(Schema schema, SourceOptions source, const ReplayOrder& order, int stop, Review review)
      : schema_(std::move(schema)),
        source_(std::move(source)),
        order_(order),
        stop_(stop),
        review_(std::move(review)),
        random_(Mix(order.seed + 3)),
        turns_(order.sort ? 1 : order.files.size()) {
    std::iota(turns_.begin(), turns_.end(), 0);
  }

  // Of the next row.
  int epoch() const { return epoch_; }

  // False at the end of each epoch.
  absl::StatusOr<bool> Next(ReplayRow& row) {
    if (!files_) BeginEpoch();
    for (;;) {
      TIDEMILL_RETURN_IF_ERROR(OpenMore());
      if (open_.empty()) break;
      const auto shard = Choose();
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, shard->reader->Next(row.sample));
      if (more) {
        Describe(*shard, row);
        return true;
      }
      if (epoch_ == 0) review_(*shard->reader);
      open_.erase(shard);
    }
    files_.reset();
    ++epoch_;
    return false;
  }

 private:
  struct Shard {
    std::unique_ptr<FileReader<Sample>> reader;
    size_t file = 0;
    uint64_t size = 0, rows = 0;
  };

  void BeginEpoch() {
    files_.emplace(schema_, source_, stop_);
    opened_ = 0;
    if (order_.shuffle == 0) return;
    for (size_t left = turns_.size(); left > 1; --left) std::swap(turns_[left - 1], turns_[random_.Below(left)]);
  }

  absl::Status OpenMore() {
    while (opened_ < turns_.size() && open_.size() < (order_.shuffle > 0 ? ReplayReader::kOpenFiles : 1)) {
      const size_t file = turns_[opened_++];
      const std::string& path = order_.files[file];
      TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<FileReader<Sample>> reader,
                                order_.sort ? files_->OpenSorted(order_.files) : files_->Open(path));
      open_.push_back({std::move(reader), file, ShareOf(path)});
    }
    return absl::OkStatus();
  }

  std::vector<Shard>::iterator Choose() {
    uint64_t total = 0;
    for (const Shard& shard : open_) total += shard.size;
    auto shard = open_.begin();
    for (uint64_t at = random_.Next() % total; at >= shard->size; ++shard) at -= shard->size;
    return shard;
  }

  void Describe(Shard& shard, ReplayRow& row) const {
    row.epoch = epoch_;
    row.file = shard.file;
    row.number = ++shard.rows;
    row.bytes = Fit(row.sample);
    auto files = static_cast<double>(opened_ - open_.size());
    for (const Shard& each : open_) files += each.reader->progress();
    row.done = (epoch_ + files / static_cast<double>(turns_.size())) / order_.epochs;
  }

  const Schema schema_;
  const SourceOptions source_;
  const ReplayOrder& order_;
  const int stop_;
  const Review review_;
  Random random_;
  std::vector<size_t> turns_;  // the files, in this epoch's order
  int epoch_ = 0;
  std::optional<SampleFiles> files_;  // during an epoch
  size_t opened_ = 0;
  std::vector<Shard> open_;
};

// Draws rows from a buffer. While the last rows of one epoch leave it, the first of the next take their places: so it
// is full when that epoch begins, and epochs still do not mix. With no shuffle the buffer has one row.
class Shuffler {
 public:
  Shuffler(Shards& shards, const ReplayOrder& order, std::function<RowPointer()> new_row, Warn warn)
      : shards_(shards),
        order_(order),
        new_row_(std::move(new_row)),
        warn_(std::move(warn)),
        random_(Mix(order.seed + 4)) {}

  // Null at the end.
  absl::StatusOr<RowPointer> Next() {
    if (rows_[epoch_ % 2].empty() && shards_.epoch() > epoch_) ++epoch_;
    if (epoch_ == order_.epochs) return nullptr;
    std::vector<RowPointer>& rows = rows_[epoch_ % 2];
    while (shards_.epoch() == epoch_ && HasRoom()) TIDEMILL_RETURN_IF_ERROR(Read());
    // Either this epoch has just turned out to be over, or the files have no rows.
    if (rows.empty()) return std::exchange(drawn_, false) ? Next() : nullptr;
    if (shards_.epoch() == epoch_ + 1 && shards_.epoch() < order_.epochs && HasRoom()) TIDEMILL_RETURN_IF_ERROR(Read());

    std::swap(rows.back(), rows[random_.Below(rows.size())]);
    RowPointer row = std::move(rows.back());
    rows.pop_back();
    bytes_ -= row->bytes;
    drawn_ = true;
    return row;
  }

 private:
  bool HasRoom() {
    const size_t held = rows_[0].size() + rows_[1].size();
    if (held >= std::max<size_t>(1, order_.shuffle)) return false;
    if (bytes_ < order_.most_shuffled_bytes) return true;
    if (!std::exchange(warned_, true)) {
      warn_(absl::StrCat("The shuffle's buffer has reached its limit of ", order_.most_shuffled_bytes >> 20,
                         " MiB, with ", held, " of the ", order_.shuffle, " samples."));
    }
    return false;
  }

  absl::Status Read() {
    if (!spare_) spare_ = new_row_();
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, shards_.Next(*spare_));
    if (!more) return absl::OkStatus();
    bytes_ += spare_->bytes;
    std::vector<RowPointer>& rows = rows_[spare_->epoch % 2];
    rows.push_back(std::move(spare_));
    return absl::OkStatus();
  }

  Shards& shards_;
  const ReplayOrder& order_;
  const std::function<RowPointer()> new_row_;
  const Warn warn_;
  Random random_;
  int epoch_ = 0;                                // that is drawn from
  std::array<std::vector<RowPointer>, 2> rows_;  // of even and odd epochs
  RowPointer spare_;
  size_t bytes_ = 0;
  bool drawn_ = false, warned_ = false;
};

class ReadingThread final : public ReplayReader {
 public:
  // Takes over `stop`, an eventfd.
  ReadingThread(const Schema& schema, const SourceOptions& source, ReplayOrder order, int stop)
      : order_(std::move(order)), stop_(stop), thread_([this, schema, source] { Run(schema, source); }) {}

  ~ReadingThread() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    emptied_.notify_one();
    eventfd_write(stop_, 1);
    thread_.join();
    close(stop_);
  }

  absl::StatusOr<ReplayRow*> Next() override {
    std::unique_lock lock(mutex_);
    if (lent_) unused_.push_back(std::move(lent_));
    if (!filled_.wait_for(lock, kPatience, [this] { return !ready_.empty() || outcome_; })) return nullptr;
    if (ready_.empty()) {
      ended_ = true;
      TIDEMILL_RETURN_IF_ERROR(*outcome_);
      return nullptr;
    }
    lent_ = std::move(ready_.Pop());
    bytes_ -= lent_->bytes;
    if (ready_.size() + kWakeRows <= kAheadRows && bytes_ + kWakeBytes <= kAheadBytes) emptied_.notify_one();
    return lent_.get();
  }

  bool ended() const override { return ended_; }

  std::vector<std::string> TakeWarnings() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(warnings_, {});
  }

  absl::Status CheckNumbers() override {
    const std::lock_guard lock(mutex_);
    return numbers_;
  }

 private:
  void Run(const Schema& schema, const SourceOptions& source) {
    pthread_setname_np(pthread_self(), "reader");
    const Warn warn = [this](std::string warning) {
      const std::lock_guard lock(mutex_);
      if (++warned_ <= kMostWarnings) warnings_.push_back(std::move(warning));
      if (warned_ == kMostWarnings + 1) warnings_.emplace_back("Further warnings are left out.");
    };
    Shards shards(schema, source, order_, stop_, [&](const FileReader<Sample>& file) {
      std::ranges::for_each(file.warnings(), warn);
      const std::lock_guard lock(mutex_);
      numbers_.Update(file.CheckNumbers());
    });
    Shuffler shuffler(shards, order_, [this] { return NewRow(); }, warn);
    absl::StatusOr<RowPointer> row = shuffler.Next();
    while (row.ok() && *row != nullptr && Put(std::move(*row))) row = shuffler.Next();
    const std::lock_guard lock(mutex_);
    outcome_ = row.status();
    filled_.notify_one();
  }

  RowPointer NewRow() {
    const std::lock_guard lock(mutex_);
    if (unused_.empty()) return std::make_unique<ReplayRow>();
    RowPointer row = std::move(unused_.back());
    unused_.pop_back();
    return row;
  }

  // Returns once there is room for another, or false once stopping.
  bool Put(RowPointer row) {
    std::unique_lock lock(mutex_);
    bytes_ += row->bytes;
    ready_.Push() = std::move(row);
    if (ready_.size() >= kWakeRows || bytes_ >= kWakeBytes) filled_.notify_one();
    emptied_.wait(lock, [this] { return stopping_ || (ready_.size() < kAheadRows && bytes_ < kAheadBytes); });
    return !stopping_;
  }

  const ReplayOrder order_;
  const int stop_;
  RowPointer lent_;
  bool ended_ = false;

  std::mutex mutex_;  // for all below
  std::condition_variable filled_, emptied_;
  Ring<RowPointer> ready_;
  size_t bytes_ = 0;  // of `ready_`
  std::vector<RowPointer> unused_;
  std::vector<std::string> warnings_;
  size_t warned_ = 0;
  absl::Status numbers_;
  std::optional<absl::Status> outcome_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace

uint64_t ShuffleFingerprint(const ReplayOrder& order) {
  if (order.shuffle == 0) return order.sort ? 1 : 0;
  std::string text = absl::StrCat(order.shuffle, " ", order.seed);
  for (const std::string& path : order.files) absl::StrAppend(&text, " ", ShareOf(path));
  return StableHash(text);
}

absl::StatusOr<std::unique_ptr<ReplayReader>> ReplayReader::Start(const Schema& schema, const SourceOptions& source,
                                                                  const ReplayOrder& order) {
  const int stop = eventfd(0, EFD_CLOEXEC);
  if (stop < 0) return absl::UnavailableError(absl::StrCat("cannot start reading: ", std::strerror(errno)));
  return std::make_unique<ReadingThread>(schema, source, order, stop);
}

}  // namespace tidemill
