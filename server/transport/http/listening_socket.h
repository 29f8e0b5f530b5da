#pragma once

#include <absl/status/statusor.h>

#include <string>

namespace tidemill {

struct ListeningSocket {
  // For HTTP, on HOST:PORT. The caller owns the descriptor, which does not block.
  static absl::StatusOr<ListeningSocket> Open(const std::string& address);

  int descriptor = -1;
  int port = 0;  // which was chosen, if 0 was asked for
};

}  // namespace tidemill
