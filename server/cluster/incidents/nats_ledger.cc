#include "cluster/incidents/nats_ledger.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/archive.h"
#include "base/status.h"
#include "cluster/membership/member.h"
#include "cluster/nats/layout.h"
#include "cluster/nats/stream_reader.h"

namespace tidemill::cluster {
namespace {

// The first byte of each message.
constexpr char kEntryMark = 'E', kPieceMark = 'S';
constexpr size_t kSnapshotPieceBytes = size_t{128} << 10, kPieceHeadBytes = 64;
constexpr Nanos kLedgerPatience = 3 * kSecond;

// Of a snapshot. Its fields never change.
struct SnapshotPiece {
  void Transfer(Archive& archive) { archive(snapshot, last_entry, offset, size, bytes); }

  uint64_t snapshot = 0;    // random
  uint64_t last_entry = 0;  // that it stands for, by its number in the stream
  uint64_t offset = 0, size = 0;
  std::string bytes;
};

class NatsLedger final : public IncidentLedger {
 public:
  NatsLedger(const Nats& nats, const ClusterOptions& options, const std::string& model)
      : nats_(nats), names_(options.name, model, options.partitions), replicas_(options.replicas) {}

  absl::Status Read(Reader& reader, bool to_the_end) override {
    TIDEMILL_RETURN_IF_ERROR(fatal_);
    if (!nats_.connected()) return absl::UnavailableError("not connected to NATS");
    if (!messages_ || !messages_->failure().ok()) TIDEMILL_RETURN_IF_ERROR(StartOver(reader));
    if (!to_the_end && messages_->open()) return ReadUpTo(0, reader);
    const absl::Status surveyed = messages_->Survey();
    if (absl::IsNotFound(surveyed)) {
      messages_.reset();
      return AddStream();
    }
    TIDEMILL_RETURN_IF_ERROR(surveyed);
    return ReadUpTo(*messages_->end(), reader);
  }

  absl::Status Append(std::string_view entry, Reader& reader) override {
    TIDEMILL_ASSIGN_OR_RETURN(const uint64_t number, Store(kEntryMark + std::string(entry)));
    if (number >= messages_->next()) return ReadUpTo(number, reader);
    messages_.reset();
    return absl::UnavailableError("the stream " + stream_ + " has been made anew");
  }

  absl::Status Compact(std::string_view snapshot) override {
    const size_t most = std::clamp(nats_.room(), 2 * kPieceHeadBytes, kSnapshotPieceBytes) - kPieceHeadBytes;
    for (SnapshotPiece piece{RandomId(), last_, 0, snapshot.size()}; piece.offset < piece.size; piece.offset += most) {
      piece.bytes = snapshot.substr(piece.offset, most);
      std::string message(1, kPieceMark);
      Archive::Writing(message)(piece);
      TIDEMILL_RETURN_IF_ERROR(Store(message).status());
    }
    jsOptions options{};
    options.Stream.Purge.Sequence = last_ + 1;
    return Checked(js_PurgeStream(nats_.jetstream(), stream_.c_str(), &options, nullptr), "purge " + stream_);
  }

 private:
  // What has come since messages were found to be missing.
  struct Gap {
    uint64_t last_missing = 0;
    std::map<uint64_t, std::string> entries;    // by number
    std::map<uint64_t, std::string> snapshots;  // as far as they have come
  };

  absl::Status StartOver(Reader& reader) {
    messages_.emplace(nats_, stream_, 1);
    last_ = 0;
    gap_.reset();
    return reader.Restore("");
  }

  // A cluster that an earlier release set up has none. It fails either way, so that the caller reads again.
  absl::Status AddStream() const {
    absl::Status missing = absl::UnavailableError("NATS has no stream " + stream_ + " yet: run `tidemill nats-setup`");
    if (!nats_.Last(names_.Stream("roster"), names_.Subject("roster")).ok()) return missing;
    const char* subject = subject_.c_str();
    jsStreamConfig config{.Name = stream_.c_str(), .Subjects = &subject, .SubjectsLen = 1, .Replicas = replicas_};
    if (js_AddStream(nullptr, nats_.jetstream(), &config, nullptr, nullptr) != NATS_OK) return missing;
    return absl::UnavailableError("the stream " + stream_ + " has only now been made");
  }

  absl::StatusOr<uint64_t> Store(const std::string& message) const {
    TIDEMILL_RETURN_IF_ERROR(fatal_);
    // The library would keep it for the next connection.
    if (!nats_.connected() || !messages_) return absl::UnavailableError("not connected to NATS");
    return nats_.Store(subject_, message);
  }

  // And on through whatever else has come. The reader is never left in the middle of a gap.
  absl::Status ReadUpTo(uint64_t number, Reader& reader) {
    for (Nanos deadline = SteadyTime() + kLedgerPatience;;) {
      const bool behind = messages_->next() <= number;
      if (const std::optional<Delivered> got = messages_->Next(behind ? 50 * kMillisecond : 0)) {
        TIDEMILL_RETURN_IF_ERROR(fatal_ = Take(*got, reader));
        deadline = SteadyTime() + kLedgerPatience;
      } else if (behind) {
        if (SteadyTime() > deadline) return absl::UnavailableError("cannot read the stream " + stream_);
      } else if (!gap_) {
        return absl::OkStatus();
      } else {
        TIDEMILL_RETURN_IF_ERROR(messages_->Survey());
        number = *messages_->end();
        if (messages_->next() <= number) continue;
        Log(Severity::kError, "incidents are lost, since messages have been removed from the stream " + stream_);
        TIDEMILL_RETURN_IF_ERROR(fatal_ = CloseGap(0, reader));
      }
    }
  }

  absl::Status Take(const Delivered& got, Reader& reader) {
    if (std::exchange(last_, got.sequence) + 1 != got.sequence) {
      if (!gap_) gap_ = Gap();
      gap_->last_missing = got.sequence - 1;
    }
    const std::string_view data = got.message.data();
    if (data.starts_with(kEntryMark)) {
      if (!gap_) return reader.Apply(data.substr(1));
      gap_->entries[got.sequence] = data.substr(1);
    }
    if (!gap_ || !data.starts_with(kPieceMark)) return absl::OkStatus();
    SnapshotPiece piece;
    Archive archive = Archive::Reading(data.substr(1));
    archive(piece);
    if (!archive.ok() || piece.last_entry < gap_->last_missing) return absl::OkStatus();
    std::string& snapshot = gap_->snapshots[piece.snapshot];
    if (piece.offset == snapshot.size()) snapshot += piece.bytes;
    if (snapshot.size() != piece.size) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(reader.Restore(snapshot));
    return CloseGap(piece.last_entry, reader);
  }

  absl::Status CloseGap(uint64_t last_applied, Reader& reader) {
    const std::map<uint64_t, std::string> entries = std::move(gap_->entries);
    gap_.reset();
    for (const auto& [number, entry] : entries) {
      if (number > last_applied) TIDEMILL_RETURN_IF_ERROR(reader.Apply(entry));
    }
    return absl::OkStatus();
  }

  const Nats& nats_;
  const Names names_;
  const std::string stream_ = names_.Stream("incidents"), subject_ = names_.Subject("incidents");
  const int replicas_;
  std::optional<StreamReader> messages_;
  uint64_t last_ = 0;  // message that has been taken
  std::optional<Gap> gap_;
  absl::Status fatal_;  // the reader's
};

}  // namespace

std::unique_ptr<IncidentLedger> MakeNatsLedger(const Nats& nats, const ClusterOptions& options,
                                               const std::string& model) {
  return std::make_unique<NatsLedger>(nats, options, model);
}

// As NatsSink sends a record, but it waits until the stream for those who subscribed at QoS 1 has it.
size_t PublishAcknowledged(const Nats& nats, std::span<const SinkRecord> records) {
  const Nanos deadline = SteadyTime() + kSecond;
  size_t done = 0;
  for (; done < records.size() && nats.connected() && SteadyTime() < deadline; ++done) {
    const std::string subject = SubjectOfTopic(records[done].address);
    const std::string_view payload = records[done].payload;
    natsMsg* made = nullptr;
    if (natsMsg_Create(&made, (kMqttPrefix + subject).c_str(), nullptr, payload.data(),
                       static_cast<int>(payload.size())) != NATS_OK) {
      break;
    }
    const NatsMessage message(made);
    natsMsgHeader_Set(made, kMqttQosHeader, "1");
    if (js_PublishMsg(nullptr, nats.jetstream(), made, nullptr, nullptr) != NATS_OK) break;
    nats.Publish(subject, payload, "", {kMqttQosHeader, "1"});
  }
  return done;
}

}  // namespace tidemill::cluster
