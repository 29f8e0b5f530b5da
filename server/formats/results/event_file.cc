// A TFRecord file of these messages, by field number:
//   Event    1: seconds since 1970, a double  2: step  and either 3: the format's version  or 5: Summary
//   Summary  1: values of  1: tag  2: a float

#include "formats/results/event_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "base/clock.h"
#include "base/status.h"
#include "formats/files/tfrecord/tfrecord.h"

namespace tidemill {
namespace {

void AppendVarint(uint64_t value, std::string& out) {
  uint8_t bytes[10];
  out.append(bytes, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes));
}

void AppendBytes(uint32_t number, std::string_view bytes, std::string& out) {
  AppendVarint(number << 3 | 2, out);
  AppendVarint(bytes.size(), out);
  out += bytes;
}

template <typename Real>
void AppendReal(uint32_t number, Real value, std::string& out) {
  AppendVarint(number << 3 | (sizeof value == 8 ? 1 : 5), out);
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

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
  TIDEMILL_RETURN_IF_ERROR(file->WriteEvent(0, 3, "brain.Event:2"));
  return file;
}

EventFile::~EventFile() { close(descriptor_); }

absl::Status EventFile::Write(uint64_t step, std::initializer_list<Scalar> scalars) {
  std::string summary, value;
  for (const Scalar& scalar : scalars) {
    if (!std::isfinite(scalar.value)) continue;
    value.clear();
    AppendBytes(1, scalar.tag, value);
    AppendReal(2, static_cast<float>(scalar.value), value);
    AppendBytes(1, value, summary);
  }
  return summary.empty() ? absl::OkStatus() : WriteEvent(step, 5, summary);
}

absl::Status EventFile::WriteEvent(uint64_t step, uint32_t number, std::string_view content) {
  std::string event, record;
  AppendReal(1, ToSeconds(WallTime()), event);
  AppendVarint(2 << 3, event);
  AppendVarint(step, event);
  AppendBytes(number, content, event);
  AppendTfRecord(event, record);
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
