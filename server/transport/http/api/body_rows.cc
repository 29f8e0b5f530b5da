#include "transport/http/api/body_rows.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/messages/known_decoder.h"
#include "formats/messages/message_decoder.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

struct BodySurvey {
  std::unique_ptr<JsonRecords> records;
  size_t count = 0;
  bool names_devices = false;
  bool has_device_key = false;  // perhaps with an empty name
};

// Whatever the source's messages are, a body is JSON in UTF-8.
void ReadAsJson(SourceOptions& source) {
  source.format = &kJsonFormat;
  source.encoding.clear();
  // Where only a topic names the series, a body has each input under its own key.
  if (source.field.empty() && !source.value.empty()) {
    source.value.clear();
    source.quality.clear();
  }
}

std::string_view BodyText(std::string_view body) {
  if (body.starts_with(kByteOrderMark)) body.remove_prefix(kByteOrderMark.size());
  return Trimmed(body);
}

// Finds what is wrong with the body as a whole, which a decoder of messages would turn into a rejected row.
absl::StatusOr<BodySurvey> SurveyBody(const BodyRows& in, const std::vector<Field>& fields,
                                      const std::vector<std::string>& device_keys, JsonRecords::Options options) {
  std::vector<std::string> keys;
  keys.reserve(fields.size());
  for (const Field& field : fields) keys.push_back(field.name);
  options.noun = "body";
  if (!in.ignore_unknown)
    options.on_unknown_key = "the model reads " + QuotedList(keys) + ", and ?ignore_unknown=true passes over others";
  BodySurvey survey{.records = JsonRecords::Create(fields, std::move(options))};
  TIDEMILL_ASSIGN_OR_RETURN(survey.count, survey.records->Read(BodyText(in.body)));
  for (const std::string& key : device_keys) {
    const size_t field = std::ranges::find(keys, key) - keys.begin();
    for (size_t i = 0; field < keys.size() && i < survey.count; ++i) {
      const std::string_view name = survey.records->record(i)[field];
      survey.names_devices |= !name.empty();
      survey.has_device_key |= name.data() != nullptr;
    }
  }
  if (survey.names_devices && !in.device.empty())
    return absl::InvalidArgumentError("both the query and the body name a device; leave one of them out");
  TIDEMILL_RETURN_IF_ERROR(in.make_room(survey.count));
  return survey;
}

std::vector<std::string> DeviceKeys(const SourceOptions& source) {
  return source.device.empty() ? std::vector<std::string>{"device"} : source.device;
}

// Has `source` read the device and the time under their plain names, unless it reads something else there.
void AddPlainKeys(const Schema& schema, SourceOptions& source) {
  const RecordMapper mapper = RecordMapper::ForSamples(schema, source);
  for (const auto& [keys, plain] : {std::pair{&source.device, "device"}, {&source.time, "time"}}) {
    if (keys->empty() && std::ranges::count(mapper.fields(), std::string(plain), &Field::name) == 0) *keys = {plain};
  }
}

}  // namespace

absl::Status ReadBodySamples(const BodyRows& in, const Schema& schema, SourceOptions source,
                             Reusable<Sample>& samples) {
  ReadAsJson(source);
  const bool needs_devices = !source.device.empty();
  AddPlainKeys(schema, source);
  TIDEMILL_ASSIGN_OR_RETURN(BodySurvey survey,
                            SurveyBody(in, RecordMapper::ForSamples(schema, source).fields(), source.device,
                                       {.max_records = MaxReadings(schema), .readings = source.readings}));
  survey.records.reset();
  if (survey.count == 0) return absl::OkStatus();
  // Rows with an empty name are rejected, or those of many devices could end up as the default device's.
  if (!needs_devices && (!survey.has_device_key || !in.device.empty())) source.device.clear();
  MakeDecoder(schema, source)->Decode({.device = in.device}, in.body, samples);
  // That is how a decoder tells of a list that has no value at all, or is too large once it is read.
  if (survey.count > 1 && samples.size() == 1 && !samples[0].problem.empty())
    return absl::InvalidArgumentError(samples[0].problem);
  return absl::OkStatus();
}

absl::Status ReadBodyLabels(const BodyRows& in, const Schema& schema, SourceOptions source, Reusable<Label>& labels) {
  ReadAsJson(source);
  TIDEMILL_ASSIGN_OR_RETURN(BodySurvey survey, SurveyBody(in, RecordMapper::ForLabels(schema, source).fields(),
                                                          DeviceKeys(source), {.max_records = MaxReadings(schema)}));
  survey.records.reset();
  if (survey.count > 0) MakeJsonLabelDecoder(schema, source)->Decode(in.device, in.body, labels);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<size_t>> ReadBodyKnown(const BodyRows& in, const Schema& schema, SourceOptions source,
                                                  Reusable<KnownValues>& known) {
  ReadAsJson(source);
  RecordMapper mapper = RecordMapper::ForKnown(schema, source);
  source.device.emplace_back("device");  // which this mapper reads too
  TIDEMILL_ASSIGN_OR_RETURN(const BodySurvey survey,
                            SurveyBody(in, mapper.fields(), source.device, {.max_records = kMaxBatchSamples}));
  std::vector<IssuedValues> rows;
  rows.reserve(survey.count);
  for (size_t i = 0; i < survey.count; ++i)
    rows.push_back(ReadKnownRecord(mapper, *survey.records, i, in.device, "it"));
  std::vector<size_t> places(rows.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {}, [&](size_t place) { return rows[place].issued; });
  for (const size_t place : places) known.Add() = std::move(static_cast<KnownValues&>(rows[place]));
  return places;
}

}  // namespace tidemill
