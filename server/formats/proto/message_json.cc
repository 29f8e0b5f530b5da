#include "formats/proto/message_json.h"

#include <absl/strings/ascii.h>
#include <google/protobuf/text_format.h>

#include <map>
#include <string_view>

#include "base/sample.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

using google::protobuf::FieldDescriptor;

// `index` is that of an element, or -1 for a field that is not repeated.
void AppendFieldValue(const google::protobuf::Message& message, const FieldDescriptor* field, int index,
                      std::string& out) {
  const google::protobuf::Reflection& in = *message.GetReflection();
  const bool one = index < 0;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return AppendJson(one ? in.GetMessage(message, field) : in.GetRepeatedMessage(message, field, index), out);
    case FieldDescriptor::CPPTYPE_STRING:
      return AppendJsonString(one ? in.GetString(message, field) : in.GetRepeatedString(message, field, index), out);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return AppendJsonNumber(one ? in.GetDouble(message, field) : in.GetRepeatedDouble(message, field, index), out);
    case FieldDescriptor::CPPTYPE_ENUM: {
      const std::string& name = (one ? in.GetEnum(message, field) : in.GetRepeatedEnum(message, field, index))->name();
      const size_t prefix = field->enum_type()->value(0)->name().rfind('_') + 1;  // as of TASK_UNSPECIFIED
      return AppendJsonString(absl::AsciiStrToLower(name.substr(name.size() > prefix ? prefix : 0)), out);
    }
    default: {  // whole numbers and truth values are spelt alike in the two formats
      std::string text;
      google::protobuf::TextFormat::PrintFieldValueToString(message, field, index, &text);
      out += text;
    }
  }
}

// A map with strings as keys, which the API leaves in any order.
void AppendMapField(const google::protobuf::Message& message, const FieldDescriptor* field, std::string& out) {
  const google::protobuf::Reflection& in = *message.GetReflection();
  std::map<std::string, const google::protobuf::Message*> entries;
  for (int index = 0; index < in.FieldSize(message, field); ++index) {
    const google::protobuf::Message& entry = in.GetRepeatedMessage(message, field, index);
    entries[entry.GetReflection()->GetString(entry, field->message_type()->map_key())] = &entry;
  }
  out += '{';
  for (const auto& [key, entry] : entries) {
    AppendJsonKey(key, out);
    AppendFieldValue(*entry, field->message_type()->map_value(), -1, out);
  }
  out += '}';
}

// Writes the fields of one JSON object.
class JsonFields {
 public:
  void Text(std::string_view key, std::string_view text) { AppendJsonString(text, Key(key)); }
  void Number(std::string_view key, bool known, double value) { AppendJsonNumber(known ? value : kMissing, Key(key)); }
  void Time(std::string_view key, bool known, Nanos time) { AppendJsonTime(known ? time : kNoTime, Key(key)); }
  void Json(std::string_view key, std::string_view json) { Key(key) += json; }
  std::string Object() const { return out_ + "}"; }

 private:
  std::string& Key(std::string_view key) {
    AppendJsonKey(key, out_);
    return out_;
  }

  std::string out_ = "{";
};

std::string RemarkJson(const v1::Remark& remark) {
  JsonFields out;
  out.Time("time", true, remark.time_unix_nano());
  out.Text("by", remark.by());
  out.Text("note", remark.note());
  return out.Object();
}

}  // namespace

void AppendJson(const google::protobuf::Message& message, std::string& out) {
  const google::protobuf::Reflection& in = *message.GetReflection();
  out += '{';
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    AppendJsonKey(field->name(), out);
    if (field->is_map()) {
      AppendMapField(message, field, out);
    } else if (field->is_repeated()) {
      out += '[';
      for (int index = 0; index < in.FieldSize(message, field); ++index) {
        if (index > 0) out += ',';
        AppendFieldValue(message, field, index, out);
      }
      out += ']';
    } else if (field->has_presence() && !in.HasField(message, field)) {
      out += "null";
    } else {
      AppendFieldValue(message, field, -1, out);
    }
  }
  out += '}';
}

std::string IncidentJson(const std::string& model, const v1::Incident& in) {
  JsonFields out;
  out.Text("model", model);
  out.Text("device", in.device());
  out.Text("incident", in.id());
  out.Text("state", in.state() == v1::INCIDENT_STATE_OPEN ? "open" : "resolved");
  out.Text("kind", in.kind());
  out.Text("input", in.input());
  out.Time("time", in.has_time_unix_nano(), in.time_unix_nano());
  out.Time("started", in.has_started_unix_nano(), in.started_unix_nano());
  out.Number("value", in.has_value(), in.value());
  out.Number("expected", in.has_expected(), in.expected());
  out.Number("lower", in.has_lower(), in.lower());
  out.Number("upper", in.has_upper(), in.upper());
  out.Number("score", in.has_score(), in.score());
  out.Time("forecast_time", in.has_forecast_time_unix_nano(), in.forecast_time_unix_nano());
  out.Number("probability", in.has_probability(), in.probability());
  out.Text("summary", in.summary());
  out.Time("resolved", in.has_resolved_unix_nano(), in.resolved_unix_nano());
  out.Text("resolution", in.resolution());
  out.Json("silenced", in.silenced() ? "true" : "false");
  out.Json("acknowledged", in.has_acknowledged() ? RemarkJson(in.acknowledged()) : "null");
  out.Json("marked_false", in.has_marked_false() ? RemarkJson(in.marked_false()) : "null");
  return out.Object();
}

std::string SilenceJson(const v1::Silence& in) {
  JsonFields out;
  out.Text("silence", in.id());
  out.Text("devices", in.devices());
  out.Time("ends", true, in.ends_unix_nano());
  out.Json("added", RemarkJson(in.added()));
  return out.Object();
}

}  // namespace tidemill
