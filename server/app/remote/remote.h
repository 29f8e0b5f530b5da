// What the commands that talk to a service share.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "app/remote/remote_commands.h"
#include "base/result.h"
#include "base/schema.h"
#include "formats/proto/message_json.h"
#include "formats/source_options.h"
#include "tidemill/client.h"
#include "transport/options.h"

namespace tidemill {

struct Remote {
  // What a command is about when no model is named and there are several: it is refused, or `model` is empty.
  enum class Scope { kOneModel, kAllModels };

  // Reads the configuration, if one is given. It does not yet reach for the service.
  static absl::StatusOr<Remote> Open(const RemoteArgs& args, Scope scope = Scope::kOneModel);

  // The service's status, with just the chosen model.
  absl::StatusOr<v1::GetStatusResponse> Describe() const;
  // The service's own, which decides what is read from a file.
  absl::StatusOr<Schema> FetchSchema() const;

  std::unique_ptr<client::Client> client;
  std::string model;
  // From the configuration, or else the defaults.
  SourceOptions source, files;
  bool resampled = false;
  OutputOptions output;
  std::optional<MqttOptions> mqtt;
};

// The time that a flag gives in ISO 8601, or as a length of time before now.
absl::StatusOr<Nanos> TimeOrAgo(const char* flag, const std::string& text, const SourceOptions& source);

// A result in full, as `predict` shows it.
std::string ResultTable(const Schema& schema, const Result& result);

// Writes to standard output and flushes, so that a pipe sees each line when it happens.
absl::Status Print(std::string_view text);

// A user's text for a terminal: as it is if it is plain, and otherwise quoted and escaped.
std::string Shown(std::string_view text);

// With a comma between each three digits.
std::string Grouped(double count);

inline std::string JsonLine(const google::protobuf::Message& message) {
  std::string line;
  AppendJson(message, line);
  return line + "\n";
}

}  // namespace tidemill
