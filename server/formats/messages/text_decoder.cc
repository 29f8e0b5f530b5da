#include "formats/messages/text_decoder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/limits.h"
#include "base/status.h"
#include "formats/mapping/long_form.h"
#include "formats/mapping/sequence_limits.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

// Readings may share a sequence, and an absent input takes room at every step, so a small message can stand for much.
// No message whose sequences are all written out reaches this.
constexpr size_t kMaxSequenceBytes = 8 * kMaxMessageBytes;

}  // namespace

absl::StatusOr<std::string_view> PayloadText::Of(std::string_view payload) {
  if (payload.size() > kMaxMessageBytes) {
    return absl::InvalidArgumentError(absl::StrCat("the message is larger than ", kMaxMessageBytes >> 20, " MiB"));
  }
  if (transcoder_.converts()) {
    converted_.clear();
    TIDEMILL_RETURN_IF_ERROR(transcoder_.Append(payload, /*last=*/true, converted_));
    payload = converted_;
  }
  if (payload.starts_with(kByteOrderMark)) payload.remove_prefix(kByteOrderMark.size());
  return Trimmed(payload);
}

TextDecoder::TextDecoder(const Schema& schema, const SourceOptions& source)
    : mapper_(RecordMapper::ForSamples(schema, source)),
      text_(source),
      max_readings_(MaxReadings(schema)),
      no_value_("the message has no usable value under " + QuotedList(mapper_.InputNames())),
      blank_(fields().size()) {
  for (int i = 0; i < fields().size(); ++i) index_[fields()[i].name] = i;
}

int TextDecoder::FindField(std::string_view name) const {
  const auto found = index_.find(ToAbsl(name));
  return found == index_.end() ? -1 : found->second;
}

void TextDecoder::Decode(const MessageTopic& topic, std::string_view payload, Reusable<Sample>& samples) {
  if (mapper_.SkipsSeries(topic.field)) return;
  mapper_.SetTopicSeries(topic.field);
  topic_device_ = topic.device;
  samples_ = &samples;
  added_ = without_value_ = skipped_ = sequence_bytes_ = 0;
  const size_t first = samples.size();
  const absl::StatusOr<std::string_view> text = text_.Of(payload);
  const absl::Status status = text.ok() ? ReadText(topic.field, *text) : text.status();
  if (status.ok() && mapper_.long_form()) {
    if (added_ == 0 && skipped_ > 0) return;
    Join(first);
  }
  if (!status.ok() || added_ == 0) {
    if (mapper_.reads_sequences()) std::for_each(samples.begin() + first, samples.end(), ShedSequence);
    samples.Resize(first);
    AddBroken(status.ok() ? no_value_ : Message(status));
  } else if (without_value_ == added_) {
    samples.Resize(first + 1);  // a status report counts once, however long a list it is
  }
}

Sample& TextDecoder::Add(Record record) {
  ++added_;
  Sample& sample = samples_->Add();
  mapper_.Map(topic_device_, record, sample);
  if (mapper_.reads_sequences()) {
    for (const std::string_view text : record) sequence_bytes_ += text.size();
    sequence_bytes_ += sizeof(double) * sample.values.size();
  }
  if (!mapper_.HasValue(record, sample)) {
    ++without_value_;
    sample.problem = no_value_;
  }
  return sample;
}

void TextDecoder::AddRecord(Record record) {
  if (!mapper_.long_form()) {
    Add(record);
  } else if (mapper_.Skips(record)) {
    ++skipped_;
  } else {
    ++added_;
    mapper_.Map(topic_device_, record, samples_->Add());
  }
}

void TextDecoder::Join(size_t first) {
  JoinParts(*samples_, first);
  added_ = samples_->size() - first;
  for (size_t i = first; i < samples_->size(); ++i) {
    Sample& sample = (*samples_)[i];
    if (!sample.problem.empty() || mapper_.HasValue(blank_, sample)) continue;
    ++without_value_;
    sample.problem = no_value_;
  }
}

// It is still mapped, since it is answered under the device that its topic names.
void TextDecoder::AddBroken(std::string problem) {
  ++added_;
  Sample& sample = samples_->Add();
  mapper_.Map(topic_device_, blank_, sample);
  sample.problem = std::move(problem);
}

absl::Status TextDecoder::CheckRoom() const {
  if (sequence_bytes_ > kMaxSequenceBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the message's sequences take more than ", kMaxSequenceBytes >> 20, " MiB; split it"));
  }
  if (added_ < max_readings_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the message has more than ", max_readings_, " readings"));
}

}  // namespace tidemill
