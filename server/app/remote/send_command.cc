#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <thread>
#include <utility>

#include "app/remote/remote.h"
#include "app/remote/sink_pace.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_kinds.h"
#include "formats/files/file_reader.h"
#include "formats/files/row_audit.h"
#include "formats/proto/protobuf.h"
#include "formats/results/result_file.h"

namespace tidemill {
namespace {

constexpr size_t kBatchRows = 256;
constexpr size_t kBatchBytes = size_t{512} << 10;  // a batch ends with the row that reaches this
constexpr size_t kBatchNumbers = 12288;            // predicted for a batch, which the least `max_memory` has room for
constexpr size_t kBatchesInFlight = 16;

// Sends rows in batches, and writes one result for each row, in order.
class Sender {
 public:
  Sender(const Remote& remote, Schema schema, const SendArgs& args, std::ostream& out)
      : schema_(std::move(schema)),
        layout_(answering_, remote.resampled, args.output, args.output_format),
        path_(args.output),
        audit_(schema_, remote.files),
        pace_(remote),
        out_(out << PackedFor(path_, layout_.Header())),
        stream_(
            remote.client->OpenIngestStream([this](const v1::IngestStreamResponse& response) { Receive(response); })) {
    StartBatch(schema_, *request_.mutable_batch());
  }

  // False once the stream has ended, as for Flush, or the rows have turned out to be misread.
  bool Add(const Sample& sample) {
    audit_.Observe(sample);
    if (!audit_.CheckSeries(/*ended=*/false).ok()) return false;
    if (sample.problem.empty()) {
      ToProto(schema_, sample, *request_.mutable_batch()->add_samples());
      rows_.bytes +=
          sizeof(double) * sample.values.size() + sizeof(int32_t) * sample.tokens.size() + sample.text.size();
    } else {
      rows_.unread.push_back({rows_.count,
                              {.device = sample.device,
                               .id = sample.id,
                               .time = sample.time,
                               .outcome = Outcome::kRejected,
                               .reason = sample.problem}});
    }
    return (++rows_.count < most_rows_ && rows_.bytes < kBatchBytes) || Flush();
  }

  bool Flush() {
    if (rows_.count == 0) return true;
    pace_.BeforeBatch();
    {
      const std::lock_guard lock(mutex_);
      in_flight_.push_back(std::exchange(rows_, {}));
    }
    const bool sent = stream_->Send(request_) && stream_->WaitUntilInFlight(kBatchesInFlight);
    request_.mutable_batch()->clear_samples();
    return sent;
  }

  absl::Status Finish() {
    Flush();
    const absl::Status finished = stream_->Finish();
    std::string summary;
    for (size_t i = 0; i < counts_.size(); ++i) {
      if (counts_[i] > 0 || i == 0)
        absl::StrAppend(&summary, i ? ", " : "", Grouped(counts_[i]), " ", kOutcomeNames[i]);
    }
    const uint64_t repeated =
        counts_[static_cast<size_t>(Outcome::kDuplicate)] + counts_[static_cast<size_t>(Outcome::kLate)];
    std::cerr << summary << "\n" << pace_.Summary(repeated);
    TIDEMILL_RETURN_IF_ERROR(finished);
    return out_.flush() ? refusal_ : absl::DataLossError("cannot write the results");
  }

  // After Finish, if the files were read to their end.
  absl::Status Audit(bool skips_rows, const absl::Status& numbers) const {
    TIDEMILL_RETURN_IF_ERROR(audit_.Verdict(counts_[static_cast<size_t>(Outcome::kLate)], numbers));
    std::cerr << audit_.Warnings();
    if (audit_.has_value() || (audit_.rows() == 0 && !skips_rows)) return absl::OkStatus();
    return absl::FailedPreconditionError("no row could be read");
  }

 private:
  // The rows of one request. Those that could not be read are not sent, and keep their place among the results.
  struct Rows {
    size_t count = 0, bytes = 0;
    std::vector<std::pair<size_t, Result>> unread;
  };

  void Receive(const v1::IngestStreamResponse& response) {
    std::unique_lock lock(mutex_);
    if (in_flight_.empty()) return;
    const Rows rows = std::move(in_flight_.front());
    in_flight_.pop_front();
    lock.unlock();

    if (!response.error().empty()) refusal_.Update(absl::FailedPreconditionError(response.error()));
    if (response.batch().has_schema()) FollowSchema(response.batch().schema());
    auto unread = rows.unread.begin();
    auto answer = response.batch().results().begin();
    for (size_t row = 0; row < rows.count; ++row) {
      if (unread != rows.unread.end() && unread->first == row) {
        Write(unread++->second);
      } else if (answer != response.batch().results().end()) {
        FromProto(answering_, *answer++, result_);
        Write(result_);
      }
    }
    out_ << PackedFor(path_, text_) << std::flush;
    text_.clear();
  }

  // A reload may change the model meanwhile. The rows still go, but a table cannot change its columns.
  void FollowSchema(const v1::Schema& schema) {
    const std::string bytes = schema.SerializeAsString();
    if (std::exchange(answering_bytes_, bytes) == bytes) return;
    const std::string header = layout_.Header();
    answering_ = FromProto(schema);
    if (layout_.Header() == header) return;
    writes_ = false;
    refusal_.Update(absl::FailedPreconditionError(
        "a reload changed the results' columns, so the table lacks the rows that were answered after it"));
  }

  void Write(const Result& result) {
    ++counts_[static_cast<size_t>(result.outcome)];
    if (result.outcome == Outcome::kRejected) log_(Severity::kWarning, [&] { return "rejected: " + result.reason; });
    if (writes_) layout_.Append(result, text_);
  }

  const Schema schema_;
  const size_t most_rows_ =
      std::min(kBatchRows, kBatchNumbers / (1 + schema_.predicted_numbers() + schema_.inputs.size()));
  Schema answering_ = schema_;  // that of the last response; the stream's thread has it
  const ResultFile layout_;
  const std::string path_;
  RowAudit audit_;
  v1::IngestStreamRequest request_;
  Rows rows_;
  SinkPace pace_;

  std::mutex mutex_;
  std::deque<Rows> in_flight_;

  // The stream's thread has these until Finish.
  std::ostream& out_;
  std::string answering_bytes_;
  bool writes_ = true;
  Result result_;
  std::string text_;
  std::array<uint64_t, kOutcomeNames.size()> counts_ = {};
  absl::Status refusal_;
  LimitedLog log_;

  const std::unique_ptr<client::IngestStream> stream_;
};

using Readers = std::vector<std::unique_ptr<FileReader<Sample>>>;

absl::Status SendRows(const Readers& readers, double rate, Sender& sender) {
  Nanos start = kNoTime;  // a sort takes its time before the first row
  uint64_t rows = 0;
  Sample sample;
  for (const auto& reader : readers) {
    while (true) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
      if (!more) break;
      if (!sender.Add(sample)) return absl::OkStatus();  // Finish tells why
      if (rate == 0) continue;
      if (rows == 0) start = SteadyTime();
      const double ahead = static_cast<double>(++rows) / rate - ToSeconds(SteadyTime() - start);
      if (ahead <= 0) continue;
      if (!sender.Flush()) return absl::OkStatus();
      std::this_thread::sleep_for(std::chrono::duration<double>(ahead));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunSend(const SendArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_ASSIGN_OR_RETURN(const Schema schema, remote.FetchSchema());
  // All are opened first, so that a wrong name or a missing column stops the command before anything is learnt.
  SampleFiles files(schema, remote.files);
  Readers readers;
  if (args.sort) {
    TIDEMILL_ASSIGN_OR_RETURN(readers.emplace_back(), files.OpenSorted(args.files));
  }
  for (size_t i = 0; !args.sort && i < args.files.size(); ++i) {
    TIDEMILL_ASSIGN_OR_RETURN(readers.emplace_back(), files.Open(args.files[i]));
  }
  TIDEMILL_RETURN_IF_ERROR(AuditAhead(args.files, schema, remote.files, args.sort));

  std::ofstream file;
  if (!args.output.empty() && args.output != "-") {
    std::vector<std::string> inputs = args.files;
    inputs.push_back(args.config);
    for (const std::string& input : inputs) {
      if (std::error_code absent; std::filesystem::equivalent(input, args.output, absent)) {
        return absl::InvalidArgumentError("--output would overwrite " + Quoted(input));
      }
    }
    file.open(args.output);
    if (!file) return absl::InvalidArgumentError("cannot write to " + Quoted(args.output));
  }

  Sender sender(remote, schema, args, file.is_open() ? file : std::cout);
  absl::Status read = SendRows(readers, args.rate, sender);
  TIDEMILL_RETURN_IF_ERROR(sender.Finish());
  absl::Status numbers;
  for (const auto& reader : readers) {
    numbers.Update(reader->CheckNumbers());
    for (const std::string& warning : reader->warnings()) std::cerr << warning << "\n";
  }
  return read.ok() ? sender.Audit(/*skips_rows=*/!remote.files.field.empty(), numbers) : read;
}

}  // namespace tidemill
