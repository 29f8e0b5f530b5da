#include "cluster/nats/layout.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/log.h"
#include "base/status.h"

namespace tidemill::cluster {
namespace {

// One form of a topic that a model reads, as the levels of a subject.
struct Pattern {
  std::string model, topic;
  std::vector<std::string> levels;
  std::vector<size_t> device;  // which of them; none for the fleet's stream
};

absl::Status Refuse(const std::string& model, const std::string& topic, const std::string& why) {
  return absl::InvalidArgumentError(
      absl::StrCat("in a cluster, the topic ", Quoted(topic), " of the model ", Quoted(model), " ", why));
}

absl::Status CheckCharacters(const std::string& model, const std::string& topic) {
  if (topic.find_first_of(". *>\"\\") == std::string::npos) return absl::OkStatus();
  return Refuse(model, topic, R"(cannot have a space or any of . * > " \, which NATS refuses or reads otherwise)");
}

absl::Status AddPatterns(const std::string& model, const std::string& topic, std::vector<Pattern>& patterns,
                         bool for_fleet = false) {
  if (topic.empty()) return absl::OkStatus();
  Pattern pattern{model, topic, absl::StrSplit(topic, '/')};
  std::vector<std::string>& levels = pattern.levels;
  for (size_t i = 0; i < levels.size(); ++i) {
    if (levels[i] == "{device}") pattern.device.push_back(i);
  }
  if (!for_fleet && (pattern.device.empty() || levels.back() == "{device...}")) {
    return Refuse(model, topic, "must have {device} as one level or several, which NATS chooses the partition by");
  }
  TIDEMILL_RETURN_IF_ERROR(CheckCharacters(model, topic));
  if (topic.starts_with('$')) return Refuse(model, topic, "cannot start with $");
  bool fixed = false;
  for (std::string& level : levels) {
    const bool wild = level == "+" || level == "#" || level.starts_with('{');
    fixed |= !wild;
    level = level == "#" ? ">" : wild ? "*" : level.empty() ? "/" : level;
  }
  if (!fixed) return Refuse(model, topic, "needs a level that is no wildcard, or it would take NATS's own messages");
  patterns.push_back(pattern);
  if (levels.back() != ">") return absl::OkStatus();
  levels.pop_back();  // unlike ">", "#" may stand for no level
  patterns.push_back(pattern);
  return absl::OkStatus();
}

bool Overlap(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (a[i] == ">" || b[i] == ">") return true;
    if (a[i] != b[i] && a[i] != "*" && b[i] != "*") return false;
  }
  return a.size() == b.size();
}

// The whole subject is kept behind the partition's, so that the worker can read the topic.
std::string Destination(const std::string& cluster, int partitions, const Pattern& pattern) {
  std::vector<std::string> levels = pattern.levels;
  int wildcards = 0;
  std::string device;
  for (size_t i = 0; i < levels.size(); ++i) {
    if (levels[i] == "*") levels[i] = absl::StrCat("{{wildcard(", ++wildcards, ")}}");
    if (std::ranges::count(pattern.device, i) > 0) absl::StrAppend(&device, ",", wildcards);
  }
  const Names names(cluster, pattern.model, partitions);
  const std::string rest = "mqtt." + absl::StrJoin(levels, ".");
  if (pattern.device.empty()) return names.In(partitions, rest);
  return names.Subject(absl::StrCat("in.{{partition(", partitions, device, ")}}.", rest));
}

}  // namespace

int Placement::Of(std::string_view device) const {
  uint32_t hash = 2166136261;  // FNV-1a
  const auto add = [&](char byte) { hash = (hash ^ static_cast<uint8_t>(byte)) * 16777619; };
  bool level_empty = true;  // NATS writes such a level as "/"
  for (const char byte : device) {
    const bool dot = byte == '.' && dots_as_nats, parts = byte == '/' && levels;
    if (!parts || level_empty) add(dot ? '/' : byte);
    if (dot) add('/');
    level_empty = parts;
  }
  if (level_empty && !device.empty()) add('/');
  return static_cast<int>(hash % partitions);
}

std::vector<int> OwnersAmong(int workers, int partitions) {
  std::vector<int> owners(partitions, 0), shares = {partitions};
  for (int added = 1; added < workers; ++added) {
    const int share = partitions / (added + 1);
    for (int taken = 0; taken < share; ++taken) {
      const auto giver = std::ranges::max_element(shares);
      --*giver;
      *std::find(owners.rbegin(), owners.rend(), giver - shares.begin()) = added;
    }
    shares.push_back(share);
  }
  return owners;
}

std::string SubjectOfTopic(std::string_view topic) {
  std::string subject;
  for (const absl::string_view level : absl::StrSplit(ToAbsl(topic), '/')) {
    absl::StrAppend(
        &subject, subject.empty() ? "" : ".",
        level.empty() ? "/" : absl::StrReplaceAll(level, {{".", "%2E"}, {" ", "%20"}, {"*", "%2A"}, {">", "%3E"}}));
  }
  return subject;
}

std::string TopicOfSubject(std::string_view subject) {
  // In one pass: "//" is a dot, and a lone "/" is an empty level.
  return absl::StrReplaceAll(ToAbsl(subject), {{"//", "."}, {"/", ""}, {".", "/"}});
}

absl::StatusOr<std::vector<SubjectMapping>> MappingsFor(const std::string& cluster, int partitions,
                                                        const std::vector<ModelTopics>& models) {
  std::vector<Pattern> patterns;
  for (const auto& [model, source, output] : models) {
    TIDEMILL_RETURN_IF_ERROR(AddPatterns(model, source.topic, patterns));
    TIDEMILL_RETURN_IF_ERROR(AddPatterns(model, source.label_topic, patterns));
    TIDEMILL_RETURN_IF_ERROR(AddPatterns(model, source.availability_topic, patterns));
    TIDEMILL_RETURN_IF_ERROR(AddPatterns(model, source.ahead_topic, patterns, !NamesDevice(source.ahead_topic)));
    for (const std::string& topic :
         {output.topic, output.alert_topic, output.incident_topic, output.label_answer_topic}) {
      TIDEMILL_RETURN_IF_ERROR(CheckCharacters(model, topic));
    }
  }
  std::vector<SubjectMapping> mappings;
  for (const Pattern& pattern : patterns) {
    for (const Pattern& other : patterns) {
      if ((pattern.model == other.model && pattern.device == other.device) || !Overlap(pattern.levels, other.levels))
        continue;
      return Refuse(pattern.model, pattern.topic,
                    absl::StrCat("cannot overlap ", Quoted(other.topic), " of the model ", Quoted(other.model),
                                 ", since NATS sends each message to one partition"));
    }
    const std::string from = absl::StrJoin(pattern.levels, ".");
    if (std::ranges::count(mappings, from, &SubjectMapping::from) == 0) {
      mappings.push_back({from, Destination(cluster, partitions, pattern)});
    }
  }
  return mappings;
}

}  // namespace tidemill::cluster
