#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

namespace tidemill {

// Turns text in a source's `encoding` into UTF-8.
class Transcoder {
 public:
  // With no name, or UTF-8's, bytes pass as they are.
  static absl::StatusOr<Transcoder> Create(const std::string& encoding);

  bool converts() const { return state_ != nullptr; }
  // Takes the whole characters off the front of `bytes`. With `last`, a part of one is an error, and the next call
  // starts a new text.
  absl::Status Append(std::string_view& bytes, bool last, std::string& out);

 private:
  std::string encoding_;
  std::shared_ptr<void> state_;
};

}  // namespace tidemill
