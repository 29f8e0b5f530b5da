#pragma once

#include <absl/status/statusor.h>

#include <string>

namespace tidemill {

// Where a password or token is to be found: in a file or an environment variable, and never in the configuration.
struct Secret {
  bool operator==(const Secret&) const = default;
  bool given() const { return !file.empty() || !env.empty(); }
  // Without the line end that editors add. An error never holds the secret.
  absl::StatusOr<std::string> Read() const;

  std::string file, env;
};

// Paths of PEM files, each of which may be empty.
struct TlsFiles {
  bool operator==(const TlsFiles&) const = default;
  // InvalidArgument, naming the file, unless they can be read and the key is the certificate's.
  absl::Status Check() const;

  std::string ca;  // vouches for the other side
  std::string certificate, key;
};

// The same files' contents.
struct TlsText {
  static absl::StatusOr<TlsText> Read(const TlsFiles& files);

  std::string ca, certificate, key;
};

}  // namespace tidemill
