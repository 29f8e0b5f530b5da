#include "formats/text/encoding.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <iconv.h>

#include <cerrno>
#include <cstdint>

#include "base/log.h"

namespace tidemill {

absl::StatusOr<Transcoder> Transcoder::Create(const std::string& encoding) {
  Transcoder made;
  if (encoding.empty() || absl::EqualsIgnoreCase(encoding, "utf-8") || absl::EqualsIgnoreCase(encoding, "utf8")) {
    return made;
  }
  iconv_t state = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(state) == -1) {
    return absl::InvalidArgumentError(absl::StrCat("encoding ", Quoted(encoding),
                                                   " is not known: use a name that `iconv -l` lists, such as "
                                                   "\"latin1\", \"windows-1252\" or \"utf-16\""));
  }
  made.encoding_ = encoding;
  made.state_ = std::shared_ptr<void>(state, iconv_close);
  return made;
}

absl::Status Transcoder::Append(std::string_view& bytes, bool last, std::string& out) {
  if (!converts()) {
    out += std::exchange(bytes, {});
    return absl::OkStatus();
  }
  int error = E2BIG;
  while (error == E2BIG) {
    char chunk[4096];
    char *from = const_cast<char*>(bytes.data()), *to = chunk;
    size_t left = bytes.size(), room = sizeof chunk;
    error = left > 0 && iconv(state_.get(), &from, &left, &to, &room) == static_cast<size_t>(-1) ? errno : 0;
    if (last && error != E2BIG) iconv(state_.get(), nullptr, nullptr, &to, &room);
    out.append(chunk, to);
    bytes.remove_prefix(bytes.size() - left);
  }
  if (error == 0 || (error == EINVAL && !last)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the bytes ", Quoted(bytes.substr(0, 8)), " do not fit encoding = ", Quoted(encoding_)));
}

}  // namespace tidemill
