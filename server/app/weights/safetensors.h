// The safetensors format: the size of a header in 8 bytes, the header as JSON, and then each tensor's bytes.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "learn/state/named_weights.h"
#include "store/file.h"

namespace tidemill {

using ByteSink = absl::FunctionRef<absl::Status(std::string_view)>;
using Metadata = std::map<std::string, std::string>;

absl::Status WriteSafetensors(const std::map<std::string, Array<double>>& doubles,
                              const std::map<std::string, Array<float>>& floats, const Metadata& metadata,
                              ByteSink write);

// A file whose header has been checked against its size.
class SafetensorsFile {
 public:
  struct Entry {
    std::string type;
    std::vector<int64_t> shape;
    uint64_t begin = 0, end = 0;  // among the bytes that follow the header
  };

  // DataLoss if it is damaged. InvalidArgument if it is over a limit, or has a tensor that is not F64, F32, F16 or
  // BF16.
  static absl::StatusOr<SafetensorsFile> Open(const Path& path);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  // As float or double.
  template <typename T>
  absl::StatusOr<Array<T>> Read(const Entry& entry) const;

 private:
  explicit SafetensorsFile(File file) : file_(std::move(file)) {}
  absl::Status ParseHeader(const std::string& header);
  absl::Status CheckLayout(uint64_t data_bytes) const;

  File file_;
  uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

}  // namespace tidemill
