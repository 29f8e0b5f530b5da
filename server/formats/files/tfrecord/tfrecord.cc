#include "formats/files/tfrecord/tfrecord.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <isa-l/crc.h>

#include <bit>
#include <cstring>

#include "base/status.h"

namespace tidemill {
namespace {

static_assert(std::endian::native == std::endian::little);

uint32_t Checksum(std::string_view bytes) {
  auto* const data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));  // it only reads
  return std::rotr(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U), 15) + 0xa282ead8U;
}

template <typename Number>
Number Load(const char* bytes) {
  Number number = 0;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

void AppendChecked(std::string_view bytes, std::string& out) {
  const uint32_t checksum = Checksum(bytes);
  out.append(bytes).append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
}

}  // namespace

bool StartsTfRecord(std::string_view bytes) {
  return bytes.size() >= kTfRecordHeaderBytes && Checksum(bytes.substr(0, 8)) == Load<uint32_t>(&bytes[8]);
}

void AppendTfRecord(std::string_view data, std::string& out) {
  const uint64_t length = data.size();
  AppendChecked({reinterpret_cast<const char*>(&length), sizeof length}, out);
  AppendChecked(data, out);
}

bool TfRecordReader::Suits(std::string_view path, InputFile& file) {
  std::string name = absl::AsciiStrToLower(ToAbsl(path.substr(path.rfind('/') + 1)));
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const size_t dot = name.rfind('.');
  return (dot != std::string::npos && name.substr(dot).starts_with(".tfrec")) ||
         StartsTfRecord(file.PeekBytes(kTfRecordHeaderBytes));
}

absl::StatusOr<bool> TfRecordReader::Next(TfRecord& record) {
  const absl::StatusOr<bool> more = Read(record.data);
  if (!more.ok()) {
    return absl::Status(more.status().code(),
                        absl::StrCat("record ", records_ + 1, ", at byte ", offset_, ": ", more.status().message()));
  }
  if (!*more) return false;
  record.number = ++records_;
  offset_ += kTfRecordHeaderBytes + record.data.size() + sizeof(uint32_t);
  return true;
}

absl::StatusOr<bool> TfRecordReader::Read(std::string& data) {
  char header[kTfRecordHeaderBytes], checksum[sizeof(uint32_t)];
  TIDEMILL_ASSIGN_OR_RETURN(const size_t of_header, file_->ReadBytes(header));
  if (of_header == 0) return false;
  if (of_header < sizeof header) return absl::DataLossError("the file is cut short within the record's header");
  if (!StartsTfRecord({header, sizeof header})) {
    return absl::DataLossError(
        absl::StrCat("the checksum of its length is wrong, so the file is damaged",
                     records_ > 0 ? "" : ", is no TFRecord file, or is packed with something other than gzip"));
  }
  const auto length = Load<uint64_t>(header);
  if (length > kMaxTfRecordBytes) {
    return absl::OutOfRangeError(
        absl::StrCat("it has ", length, " bytes, and a record may have ", kMaxTfRecordBytes >> 20, " MiB"));
  }
  data.resize(length);
  TIDEMILL_ASSIGN_OR_RETURN(const size_t of_data, file_->ReadBytes(data));
  TIDEMILL_ASSIGN_OR_RETURN(const size_t of_checksum, file_->ReadBytes(checksum));
  if (of_checksum < sizeof checksum) {
    return absl::DataLossError(absl::StrCat("the file is cut short: the record lacks its last ",
                                            length + sizeof checksum - of_data - of_checksum, " bytes"));
  }
  if (Checksum(data) == Load<uint32_t>(checksum)) return true;
  return absl::DataLossError("the checksum of its data is wrong, so the file is damaged");
}

}  // namespace tidemill
