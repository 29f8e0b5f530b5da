#include "formats/files/file_kinds.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/status.h"

namespace tidemill {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kGzipEnding = ".gz";

std::string ByWayOfPython(const char* kind, const char* function) {
  return absl::StrCat("it is ", kind, ", which is not read. Save it as CSV, or send it to a running service with the ",
                      "Python client: tidemill.Client(ADDRESS, model=NAME).send_many(pandas.", function, "(FILE))");
}

}  // namespace

absl::Status CheckReadableKind(std::string_view bytes) {
  const auto refuse = [](const std::string& why) { return absl::FailedPreconditionError(why); };
  // A header may well start with PAR1, for photosynthetically active radiation. In Parquet, Thrift follows.
  if (bytes.starts_with("PAR1") && bytes.size() > 4 &&
      (bytes[4] == '\x15' || bytes[4] == '\x19' || bytes.find('\0') != std::string_view::npos)) {
    return refuse(ByWayOfPython("a Parquet file", "read_parquet"));
  }
  if (bytes.starts_with("ARROW1\0"sv)) return refuse(ByWayOfPython("an Arrow or Feather file", "read_feather"));
  if (bytes.starts_with("\xd0\xcf\x11\xe0")) return refuse(ByWayOfPython("an Excel workbook", "read_excel"));
  if (bytes.starts_with("PK\x03\x04")) {
    return refuse("it is a zip archive, or a workbook such as .xlsx, which is not read: unpack it, or save it as CSV");
  }
  if (bytes.starts_with("SQLite format 3\0"sv)) return refuse("it is an SQLite database: export a table as CSV");
  constexpr std::pair<std::string_view, const char*> kPackers[] = {
      {"\x28\xb5\x2f\xfd", "zstd"}, {"\xfd\x37zXZ", "xz"}, {"BZh91AY&SY", "bzip2"}};
  for (const auto& [start, program] : kPackers) {
    if (!bytes.starts_with(start)) continue;
    return refuse(absl::StrCat("it is packed with ", program, ", and only gzip is read: pipe it through `", program,
                               " -dc`, and give - for the file"));
  }
  return absl::OkStatus();
}

absl::Status CheckWritableName(std::string_view path, bool gzip) {
  if (NamesGzip(path) && !gzip) return absl::InvalidArgumentError("this file is not written as gzip: leave out .gz");
  for (const char* ending : {".parquet",  ".pq",  ".arrow", ".feather", ".orc", ".avro", ".xlsx", ".xls",
                             ".ods",      ".h5",  ".hdf5",  ".npy",     ".npz", ".pkl",  ".db",   ".sqlite",
                             ".tfrecord", ".pdf", ".zip",   ".zst",     ".bz2", ".xz",   ".lz4",  ".7z"}) {
    if (!absl::EndsWithIgnoreCase(ToAbsl(WithoutGzipEnding(path)), ending)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        ending, " files are not written: choose another name.",
        gzip ? " Results are JSON Lines or CSV, packed if the name ends in .gz, and pandas can convert either" : ""));
  }
  return absl::OkStatus();
}

bool NamesGzip(std::string_view path) { return absl::EndsWithIgnoreCase(ToAbsl(path), ToAbsl(kGzipEnding)); }

std::string_view WithoutGzipEnding(std::string_view path) {
  return NamesGzip(path) ? path.substr(0, path.size() - kGzipEnding.size()) : path;
}

std::string PackedFor(std::string_view path, std::string_view text) {
  if (!NamesGzip(path)) return std::string(text);
  constexpr size_t kMostInMember = size_t{1} << 30;  // zlib counts in 32 bits
  std::string packed;
  do {
    const std::string_view piece = text.substr(0, kMostInMember);
    text.remove_prefix(piece.size());
    z_stream stream = {};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
    const size_t start = packed.size();
    stream.avail_out = deflateBound(&stream, piece.size());
    packed.resize(start + stream.avail_out);
    stream.next_out = reinterpret_cast<Bytef*>(packed.data() + start);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(piece.data()));
    stream.avail_in = piece.size();
    deflate(&stream, Z_FINISH);  // which cannot fail with that much room
    packed.resize(start + stream.total_out);
    deflateEnd(&stream);
  } while (!text.empty());
  return packed;
}

}  // namespace tidemill
