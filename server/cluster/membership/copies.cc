#include "cluster/membership/copies.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>

#include <algorithm>

#include "base/status.h"

namespace tidemill::cluster {
namespace {

constexpr size_t kChunkBytes = size_t{512} << 10;
// NATS takes 4 to 9 seconds to notice that a leader is gone, and may need a second vote.
constexpr Nanos kPatience = 20 * kSecond;

std::string SubjectOf(const Member& member, const Copy& copy, const std::string& chunk) {
  return member.names.Subject(absl::StrCat("copy.", copy.worker, ".", copy.id, ".", chunk));
}

absl::Status Persist(const Member& member, const std::function<absl::Status()>& attempt) {
  for (const Nanos deadline = SteadyTime() + kPatience;; Rest(200 * kMillisecond)) {
    if (!member.nats.connected()) return absl::UnavailableError("not connected to NATS");
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status) || SteadyTime() > deadline) return status;
  }
}

}  // namespace

absl::StatusOr<Copy> Upload(const Member& member, const Checkpoint& checkpoint) {
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(checkpoint.path, O_RDONLY));
  Copy copy{.id = checkpoint.header.copy, .worker = member.options.worker, .bytes = checkpoint.bytes};
  std::string chunk;
  for (uint64_t at = 0; at < checkpoint.bytes; at += chunk.size(), ++copy.chunks) {
    chunk.resize(std::min({kChunkBytes, member.nats.room(), checkpoint.bytes - at}));
    TIDEMILL_RETURN_IF_ERROR(file.ReadAt(at, chunk));
    const std::string subject = SubjectOf(member, copy, std::to_string(copy.chunks));
    TIDEMILL_RETURN_IF_ERROR(Persist(member, [&] { return member.nats.Store(subject, chunk).status(); }));
  }
  return copy;
}

absl::Status Download(const Member& member, const Copy& copy, const Path& path, const std::atomic<bool>& cancelled) {
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  // Any replica answers this, and without base64. A chunk never changes, so at worst the replica lacks it.
  const std::string api = "$JS.API.DIRECT.GET." + member.names.Stream("copies");
  uint64_t at = 0;
  for (uint32_t chunk = 0; chunk < copy.chunks; ++chunk) {
    const std::string subject = SubjectOf(member, copy, std::to_string(chunk));
    TIDEMILL_RETURN_IF_ERROR(Persist(member, [&]() -> absl::Status {
      if (cancelled) return absl::CancelledError("the service is stopping");
      TIDEMILL_ASSIGN_OR_RETURN(
          const NatsMessage reply,
          member.nats.Request(api, absl::StrCat(R"({"last_by_subj":")", subject, R"("})"), 4 * kSecond));
      if (reply.data().empty()) return absl::UnavailableError("NATS does not have " + subject);
      TIDEMILL_RETURN_IF_ERROR(file.WriteAt(at, reply.data()));
      at += reply.data().size();
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

std::vector<Copy> ListCopies(const Member& member) {
  const std::string first_chunks = member.names.Subject("copy.*.*.0");
  jsOptions options{};
  options.Stream.Info.SubjectsFilter = first_chunks.c_str();
  jsStreamInfo* info = nullptr;
  js_GetStreamInfo(&info, member.nats.jetstream(), member.names.Stream("copies").c_str(), &options, nullptr);
  const Owned<jsStreamInfo, jsStreamInfo_Destroy> owned(info);
  std::vector<Copy> copies;
  if (info == nullptr || info->State.Subjects == nullptr) return copies;
  for (const jsStreamStateSubject& found : std::span(info->State.Subjects->List, info->State.Subjects->Count)) {
    const std::vector<std::string> levels = absl::StrSplit(found.Subject, '.');
    Copy copy;
    if (absl::SimpleAtoi(levels.rbegin()[2], &copy.worker) && absl::SimpleAtoi(levels.rbegin()[1], &copy.id) &&
        copy.worker >= 0 && copy.worker < member.options.partitions) {
      copies.push_back(copy);
    }
  }
  return copies;
}

void Remove(const Member& member, const Copy& copy) {
  const std::string chunks = SubjectOf(member, copy, "*");
  jsOptions options{};
  options.Stream.Purge.Subject = chunks.c_str();
  js_PurgeStream(member.nats.jetstream(), member.names.Stream("copies").c_str(), &options, nullptr);
}

}  // namespace tidemill::cluster
