#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

namespace tidemill {
namespace tensorboard {
class Event;
}  // namespace tensorboard

// A TFRecord file of scalars for TensorBoard. Each event is in the file when Write returns.
class EventFile {
 public:
  struct Scalar {
    std::string_view tag;
    double value = 0;
  };

  // Makes `folder`, if need be, and a new file in it.
  static absl::StatusOr<std::unique_ptr<EventFile>> Create(const std::string& folder);
  EventFile(const EventFile&) = delete;
  EventFile& operator=(const EventFile&) = delete;
  ~EventFile();

  // Leaves out values that are not finite. After an error the file is still whole, and may be written to again.
  absl::Status Write(uint64_t step, std::initializer_list<Scalar> scalars);

 private:
  EventFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  // Gives `event` the step and the present time, and appends it.
  absl::Status WriteEvent(uint64_t step, tensorboard::Event& event);

  const std::string path_;
  const int descriptor_;
  int64_t size_ = 0;
};

}  // namespace tidemill
