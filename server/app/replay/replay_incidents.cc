#include "app/replay/replay_incidents.h"

#include <absl/strings/str_cat.h>

#include "formats/results/incident_json.h"

namespace tidemill {

ReplayIncidents::ReplayIncidents(const std::string& path, std::string model, Watching& learner, Console& console)
    : model_(std::move(model)), learner_(learner) {
  if (!path.empty()) file_.emplace(path, console);
}

absl::Status ReplayIncidents::Open(const std::optional<Bookmark>& resumed) {
  return file_ ? file_->Open(resumed ? resumed->incidents : WrittenFile(), "") : absl::OkStatus();
}

void ReplayIncidents::Take() {
  records_.clear();
  learner_.TakeIncidents(records_);
}

absl::Status ReplayIncidents::Write() {
  Take();
  text_.clear();
  for (const Incident& record : records_) {
    if (record.open) ++opened_[static_cast<size_t>(record.kind)];
    if (!file_) continue;
    AppendJson(model_, record, text_);
    text_ += '\n';
  }
  return text_.empty() ? absl::OkStatus() : file_->Write(text_);
}

std::string ReplayIncidents::Summary() const {
  std::string counts;
  for (size_t kind = 0; kind < opened_.size(); ++kind) {
    if (opened_[kind] == 0) continue;
    absl::StrAppend(&counts, counts.empty() ? "" : ", ", opened_[kind], " ", kIncidentKindNames[kind]);
  }
  if (counts.empty() && !file_) return "";
  return absl::StrCat("Incidents opened: ", counts.empty() ? "none" : counts, ".\n");
}

}  // namespace tidemill
