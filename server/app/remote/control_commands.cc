// `label`, `pause`, `resume` and `reset`, which steer a model.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "app/remote/remote.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/mapping/record_mapper.h"
#include "formats/proto/protobuf.h"
#include "formats/results/result_json.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kBatchLabels = 1024;

absl::StatusOr<std::vector<double>> ReadValues(const std::vector<std::string>& flags, const Schema& schema) {
  std::vector<double> values(schema.labels.size(), kMissing);
  for (const std::string& flag : flags) {
    const size_t equals = flag.rfind('=');
    const auto name = equals == std::string::npos && values.size() == 1
                          ? schema.labels.begin()
                          : std::ranges::find(schema.labels, flag.substr(0, equals));
    const double value = ParseNumber(Trimmed(std::string_view(flag).substr(equals + 1)));
    if (name == schema.labels.end() || std::isnan(value)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--value ", Quoted(flag), " is not NAME=NUMBER with a name among ", QuotedList(schema.labels)));
    }
    values[name - schema.labels.begin()] = value;
  }
  return values;
}

absl::StatusOr<Label> LabelFromFlags(const LabelArgs& args, const Schema& schema, const SourceOptions& source) {
  Label label{.device = args.device.empty() ? "default" : args.device, .id = args.id};
  if (!args.time.empty()) {
    // The source's zone applies, and its spelling of times does not.
    TIDEMILL_ASSIGN_OR_RETURN(const TimeParser parser, TimeParser::Create({.time_zone = source.time_zone}));
    TIDEMILL_ASSIGN_OR_RETURN(label.time, parser.Parse(Trimmed(args.time)));
  }
  if (schema.kind().label == LabelForm::kClass) {
    if (args.label_class.empty())
      return absl::InvalidArgumentError("give --class, one of " + QuotedList(schema.classes));
    TIDEMILL_ASSIGN_OR_RETURN(const int index, FindClass(schema.classes, args.label_class));
    label.values = {static_cast<double>(index)};
  } else {
    if (args.values.empty()) return absl::InvalidArgumentError("give --value for " + QuotedList(schema.labels));
    TIDEMILL_ASSIGN_OR_RETURN(label.values, ReadValues(args.values, schema));
  }
  return label;
}

// Sends labels, and prints an answer for each. One that could not be read is rejected without being sent.
class Labeller {
 public:
  Labeller(const client::Client& client, const Schema& schema, bool json)
      : client_(client), schema_(schema), json_(json) {}

  absl::Status Send(const std::vector<Label>& labels) {
    v1::AddLabelsRequest request;
    request.set_model(schema_.model);
    request.mutable_label_columns()->Add(schema_.labels.begin(), schema_.labels.end());
    for (const Label& label : labels) {
      if (label.problem.empty()) ToProto(schema_, label, *request.add_labels());
    }
    TIDEMILL_ASSIGN_OR_RETURN(const v1::AddLabelsResponse response, client_.AddLabels(request));
    if (response.answers_size() != request.labels_size()) return absl::InternalError("some labels got no answer");
    std::string text;
    auto next = response.answers().begin();
    for (const Label& label : labels) {
      Append(label, label.problem.empty() ? FromProto(*next++) : LabelAnswer{LabelOutcome::kRejected, 0, label.problem},
             text);
    }
    return Print(text);
  }

  // An error unless all matched.
  absl::Status Verdict() const {
    if (unmatched_ == 0) return absl::OkStatus();
    return absl::NotFoundError(absl::StrCat(Grouped(unmatched_), " of ", Grouped(total_), " labels did not match"));
  }

 private:
  void Append(const Label& label, const LabelAnswer& answer, std::string& text) {
    ++total_;
    unmatched_ += answer.outcome != LabelOutcome::kMatched;
    if (json_) {
      AppendJson(schema_, label, answer, text);
    } else {
      absl::StrAppend(&text, Shown(label.device), label.id.empty() ? "" : " ", Shown(label.id), ": ",
                      Name(answer.outcome), ", ");
      text += answer.outcome == LabelOutcome::kMatched
                  ? absl::StrCat(answer.samples, answer.samples == 1 ? " sample" : " samples")
                  : answer.reason;
    }
    text += '\n';
  }

  const client::Client& client_;
  const Schema& schema_;
  const bool json_;
  uint64_t total_ = 0, unmatched_ = 0;
};

}  // namespace

absl::Status RunLabel(const LabelArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_ASSIGN_OR_RETURN(const Schema schema, remote.FetchSchema());
  TIDEMILL_RETURN_IF_ERROR(CheckTakesLabels(schema));
  Labeller labeller(*remote.client, schema, args.json);
  std::vector<Label> labels;
  if (args.file.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(labels.emplace_back(), LabelFromFlags(args, schema, remote.source));
  } else {
    TIDEMILL_ASSIGN_OR_RETURN(const auto reader, OpenLabelFile(args.file, schema, remote.files));
    for (Label label;;) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(label));
      if (!more) break;
      labels.push_back(label);
      if (labels.size() == kBatchLabels) TIDEMILL_RETURN_IF_ERROR(labeller.Send(std::exchange(labels, {})));
    }
  }
  TIDEMILL_RETURN_IF_ERROR(labeller.Send(labels));
  return labeller.Verdict();
}

absl::Status RunPause(const RemoteArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_RETURN_IF_ERROR(remote.client->PauseTraining(remote.model));
  return Print("training is paused\n");
}

absl::Status RunResume(const RemoteArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_RETURN_IF_ERROR(remote.client->ResumeTraining(remote.model));
  return Print("training has resumed\n");
}

absl::Status RunReset(const ResetArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_RETURN_IF_ERROR(remote.client->ResetDevice(remote.model, args.device));
  return Print(Shown(args.device) + " is forgotten\n");
}

}  // namespace tidemill
