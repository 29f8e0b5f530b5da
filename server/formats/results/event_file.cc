#include "formats/results/event_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "base/clock.h"
#include "base/status.h"
#include "formats/files/tfrecord/tfrecord.h"
#include "formats/results/event.pb.h"

namespace tidemill {
namespace {

absl::Status CannotWrite(const std::string& path, const std::string& why) {
  return absl::UnavailableError(absl::StrCat("cannot write TensorBoard's events to ", path, ": ", why));
}

}  // namespace

absl::StatusOr<std::unique_ptr<EventFile>> EventFile::Create(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return CannotWrite(folder, error.message());
  // TensorBoard takes the files that have "tfevents" in their names, in the order of those.
  const Nanos now = WallTime();
  const std::string path = absl::StrCat(folder, "/events.out.tfevents.", now / kSecond, ".",
                                        absl::Dec(now % kSecond, absl::kZeroPad9), ".tidemill");
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return CannotWrite(folder, std::strerror(errno));
  std::unique_ptr<EventFile> file(new EventFile(path, descriptor));
  tensorboard::Event first;
  first.set_file_version("brain.Event:2");
  TIDEMILL_RETURN_IF_ERROR(file->WriteEvent(0, first));
  return file;
}

EventFile::~EventFile() { close(descriptor_); }

absl::Status EventFile::Write(uint64_t step, std::initializer_list<Scalar> scalars) {
  tensorboard::Event event;
  for (const Scalar& scalar : scalars) {
    if (!std::isfinite(scalar.value)) continue;
    tensorboard::Summary::Value& value = *event.mutable_summary()->add_value();
    value.set_tag(std::string(scalar.tag));
    value.set_simple_value(static_cast<float>(scalar.value));
  }
  return event.has_summary() ? WriteEvent(step, event) : absl::OkStatus();
}

absl::Status EventFile::WriteEvent(uint64_t step, tensorboard::Event& event) {
  event.set_wall_time(ToSeconds(WallTime()));
  event.set_step(static_cast<int64_t>(step));
  std::string record;
  AppendTfRecord(event.SerializeAsString(), record);
  for (size_t done = 0; done < record.size();) {
    const ssize_t count = pwrite(descriptor_, &record[done], record.size() - done, size_ + static_cast<int64_t>(done));
    if (count < 0) {
      const std::string why = std::strerror(errno);
      return CannotWrite(path_, ftruncate(descriptor_, size_) == 0 ? why : why + ", and its last event is cut short");
    }
    done += count;
  }
  size_ += std::ssize(record);
  return absl::OkStatus();
}

}  // namespace tidemill
