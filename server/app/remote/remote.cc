#include "app/remote/remote.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "app/config/config.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/proto/protobuf.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

absl::Status ReadCredentials(const RemoteArgs& args, client::Options& options) {
  TIDEMILL_ASSIGN_OR_RETURN(const TlsText tls, TlsText::Read(args.tls_files));
  options.tls |= args.tls;
  options.ca = tls.ca;
  options.certificate = tls.certificate;
  options.key = tls.key;
  if (args.token_file.empty()) {
    options.token = Secret{.env = "TIDEMILL_TOKEN"}.Read().value_or("");
  } else {
    TIDEMILL_ASSIGN_OR_RETURN(options.token, Secret{.file = args.token_file}.Read());
  }
  if (std::ranges::all_of(options.token, absl::ascii_isgraph)) return absl::OkStatus();
  return absl::InvalidArgumentError("a token must be ASCII characters with no space");
}

}  // namespace

absl::StatusOr<Remote> Remote::Open(const RemoteArgs& args, Scope scope) {
  Remote remote{.model = args.model};
  client::Options options;
  if (!args.config.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
    options.server = config.server.grpc;
    options.tls = !config.server.tls.certificate.empty();
    remote.mqtt = config.mqtt;
    if (scope == Scope::kOneModel || !args.model.empty() || config.models.size() == 1) {
      TIDEMILL_ASSIGN_OR_RETURN(const ModelConfig model, ChooseModel(config, args.model));
      remote.model = model.learner.schema.model;
      remote.source = model.source;
      remote.files = model.files;
      remote.resampled = model.learner.resample > 0;
      remote.output = model.output;
    }
  }
  if (!args.server.empty()) options.server = args.server;
  TIDEMILL_RETURN_IF_ERROR(ReadCredentials(args, options));
  remote.client = std::make_unique<client::Client>(options);
  return remote;
}

absl::StatusOr<v1::GetStatusResponse> Remote::Describe() const {
  TIDEMILL_ASSIGN_OR_RETURN(v1::GetStatusResponse status, client->GetStatus(model));
  if (status.models_size() == 1) return status;
  std::string names;
  for (const v1::ModelStatus& each : status.models()) absl::StrAppend(&names, " ", Quoted(each.name()));
  return absl::InvalidArgumentError("name one of the service's models with --model:" + names);
}

absl::StatusOr<Schema> Remote::FetchSchema() const {
  TIDEMILL_ASSIGN_OR_RETURN(const v1::GetStatusResponse status, Describe());
  return FromProto(status.models(0).schema());
}

absl::StatusOr<Nanos> TimeOrAgo(const char* flag, const std::string& text, const SourceOptions& source) {
  if (const absl::StatusOr<Nanos> ago = ParseDuration(text); ago.ok()) return Later(WallTime(), -*ago);
  TIDEMILL_ASSIGN_OR_RETURN(const TimeParser parser, TimeParser::Create({.time_zone = source.time_zone}));
  if (absl::StatusOr<Nanos> time = parser.Parse(Trimmed(text)); time.ok()) return time;
  return absl::InvalidArgumentError(
      fmt::format("{} {} is neither a time in ISO 8601 nor a length of time such as 2h", flag, Quoted(text)));
}

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("cannot write the output: ", std::strerror(errno)));
}

std::string Shown(std::string_view text) {
  std::string quoted = Quoted(text);
  return quoted.substr(1, quoted.size() - 2) == text ? std::string(text) : quoted;
}

std::string Grouped(double count) {
  std::string digits = absl::StrCat(std::llround(count));
  for (int at = static_cast<int>(digits.size()) - 3; at > 0; at -= 3) digits.insert(digits.begin() + at, ',');
  return digits;
}

}  // namespace tidemill
