#pragma once

#include <absl/status/status.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <iostream>
#include <string>
#include <utility>

#include "app/replay/replay_store.h"

namespace tidemill {

// Standard error, with a progress line that a terminal redraws in place.
class Console {
 public:
  ~Console() { Erase(); }

  bool progress_due() const { return SteadyTime() - last_ >= (terminal_ ? kSecond / 4 : 5 * kSecond); }
  void Progress(const std::string& line) {
    Erase();
    std::cerr << line << (terminal_ ? "" : "\n");
    drawn_ = terminal_;
    last_ = SteadyTime();
  }
  void Say(const std::string& text) {
    Erase();
    std::cerr << text;
  }
  void Erase() {
    if (std::exchange(drawn_, false)) std::cerr << "\r\033[K";
  }

 private:
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool drawn_ = false;
  Nanos last_ = SteadyTime();
};

// Where a replay's results or incidents go: a file, or standard output if `path` is empty or "-". A name that
// ends in .gz gets gzip.
class ReplayOutput {
 public:
  ReplayOutput(std::string path, Console& console) : path_(std::move(path)), console_(console) {}

  // Goes on from `earlier` if that is the same file, and otherwise begins with `header`.
  absl::Status Open(const WrittenFile& earlier, const std::string& header);
  absl::Status Write(const std::string& text);
  // Whether text need not be made for it.
  bool discards() const { return path_ == "/dev/null"; }
  // Puts what has been written on the disk, and notes how much that is.
  absl::Status Mark(WrittenFile& written) const;
  absl::Status Close();
  bool failed() const { return out_->fail(); }

 private:
  absl::Status WriteBytes(const std::string& text);
  absl::Status WriteError() const;

  const std::string path_;
  Console& console_;
  std::string absolute_path_;
  uint64_t bytes_ = 0;
  std::ofstream file_;
  std::ostream* out_ = &std::cout;
};

}  // namespace tidemill
