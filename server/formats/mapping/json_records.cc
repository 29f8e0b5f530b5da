#include "formats/mapping/json_records.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <simdjson.h>

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr int kMaxDepth = 64;

// Of valid JSON.
int Depth(std::string_view json) {
  int depth = 0, deepest = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (in_string) {
      i += c == '\\';
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '{' || c == '[') {
      deepest = std::max(deepest, ++depth);
    } else if (c == '}' || c == ']') {
      --depth;
    }
  }
  return deepest;
}

// The keys that lead to a name's value.
std::vector<std::string> PathOf(const std::string& name) {
  if (!name.starts_with('/')) return {name};
  std::vector<std::string> path = absl::StrSplit(name.substr(1), '/');
  for (std::string& key : path) key = absl::StrReplaceAll(key, {{"~1", "/"}, {"~0", "~"}});
  return path;
}

std::string_view BareText(std::string_view token) {
  const std::string_view text = Trimmed(token);
  return text == "null" || text == "NaN" || text == "nan" ? std::string_view() : text;
}

class Picker final : public JsonRecords {
 public:
  Picker(std::vector<Field> fields, Options options) : fields_(std::move(fields)), options_(std::move(options)) {
    for (size_t i = 0; i < fields_.size(); ++i) NodeOf(fields_[i].name).fields.push_back(i);
    if (!options_.readings.empty()) NodeOf(options_.readings).holds_readings = true;
  }

  absl::StatusOr<size_t> Read(std::string_view text) override {
    const bool list = text.starts_with('[');
    if (!list && !text.starts_with('{')) {
      return absl::InvalidArgumentError(absl::StrCat("the ", options_.noun, " is not a JSON object: ", Quoted(text)));
    }
    text_ = text;
    nested_ = list;
    listed_ = false;
    count_ = 0;
    nulls_.clear();
    texts_.assign(fields_.size(), {});
    padded_.assign(text).append(simdjson::SIMDJSON_PADDING, ' ');
    ondemand::document document;
    ondemand::value value;
    if (Fails(parser_.iterate(padded_.data(), text.size(), padded_.size()).get(document))) return status_;
    // simdjson counts on this, and checks it only when a whole document is asked for as a container.
    if (text.back() != (list ? ']' : '}')) return Broken("It does not end as it starts.");
    if (Fails(document.get_value().get(value))) return status_;

    // With names such as "/0", a list is one reading, unless it holds lists.
    const bool readings = list && (!indexed_ || Trimmed(text.substr(1)).starts_with('['));
    if (!(readings ? TakeReadings(value) : list ? TakeList(value, root(), 0) : TakeObject(value, root(), 0))) {
      return status_;
    }
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS) return Broken("Text follows the object.");
    if (nested_ && Depth(text) > kMaxDepth) {
      return absl::InvalidArgumentError(
          absl::StrCat("the ", options_.noun, " is nested more than ", kMaxDepth, " deep"));
    }
    if (!listed_) return 1;
    // What a reading lacks, such as its device, may stand beside the list.
    for (size_t i = fields_.size(); i < texts_.size(); ++i) {
      if (texts_[i].data() == nullptr) texts_[i] = texts_[i % fields_.size()];
    }
    for (const size_t i : nulls_) texts_[i] = {};
    return count_;
  }

  Record record(size_t index) const override {
    return Record(texts_).subspan((index + listed_) * fields_.size(), fields_.size());
  }

  bool HasNullNumber(size_t index) const override {
    const size_t width = fields_.size();
    const auto own = std::ranges::equal_range(nulls_, index + 1, {}, [&](size_t at) { return at / width; });
    return std::ranges::any_of(own, [&](size_t at) { return fields_[at % width].numeric; });
  }

 private:
  // The wanted names form a tree.
  struct Node {
    absl::flat_hash_map<std::string, Node*> children;
    std::vector<size_t> fields;
    bool holds_readings = false;
  };

  Node& root() { return nodes_.front(); }

  Node& NodeOf(const std::string& name) {
    const std::vector<std::string> path = PathOf(name);
    indexed_ |= name.starts_with('/') && !path[0].empty() && std::ranges::all_of(path[0], absl::ascii_isdigit);
    Node* node = &root();
    for (const std::string& key : path) {
      Node*& child = node->children[key];
      if (child == nullptr) child = &nodes_.emplace_back();
      node = child;
    }
    return *node;
  }

  const absl::Status& Broken(const char* why) {
    return status_ = absl::InvalidArgumentError(
               absl::StrCat("the ", options_.noun, " is not valid JSON: ", Quoted(text_), ": ", why));
  }
  bool Fails(simdjson::error_code error) { return error && !Broken(simdjson::error_message(error)).ok(); }

  // Each Take gives false once status_ holds an error. Row 0 of texts_ is the message's own, and row N its Nth reading.
  bool TakeReadings(ondemand::value& value) {
    listed_ = true;
    ondemand::array array;
    if (Fails(value.get_array().get(array))) return false;
    for (auto element : array) {
      if (count_ == options_.max_records) {
        status_ = absl::InvalidArgumentError(
            absl::StrCat("the ", options_.noun, " has more than ", options_.max_records, " entries"));
        return false;
      }
      texts_.resize((++count_ + 1) * fields_.size());
      ondemand::value reading;
      if (Fails(element.get(reading)) || !Take(reading, &root(), count_)) return false;
    }
    return true;
  }

  bool TakeObject(ondemand::value& value, const Node& node, size_t row) {
    ondemand::object object;
    if (Fails(value.get_object().get(object))) return false;
    for (auto member : object) {
      std::string_view key;
      ondemand::value inner;
      if (Fails(member.unescaped_key().get(key)) || Fails(member.value().get(inner))) return false;
      const Node* const child = Child(node, ToAbsl(key));
      if (child == nullptr && !options_.on_unknown_key.empty()) {
        status_ = absl::InvalidArgumentError(
            absl::StrCat("the ", options_.noun, " has the unknown key ", Quoted(key), "; ", options_.on_unknown_key));
        return false;
      }
      if (!Take(inner, child, row)) return false;
    }
    return true;
  }

  bool TakeList(ondemand::value& value, const Node& node, size_t row) {
    ondemand::array array;
    if (Fails(value.get_array().get(array))) return false;
    size_t index = 0;
    for (auto element : array) {
      ondemand::value inner;
      if (Fails(element.get(inner)) || !Take(inner, Child(node, absl::StrCat(index++)), row)) return false;
    }
    return true;
  }

  static const Node* Child(const Node& node, absl::string_view key) {
    const auto found = node.children.find(key);
    return found == node.children.end() ? nullptr : found->second;
  }

  // `node` is null if nothing here is wanted.
  bool Take(ondemand::value& value, const Node* node, size_t row) {
    const std::string_view token = value.raw_json_token();
    const char first = token.empty() ? ',' : token[0];
    if (first == ',' || first == '}' || first == ']' || first == ':') return Broken("A value is missing.").ok();
    if (first == '{' || first == '[') {
      nested_ = true;
      return node == nullptr || TakeContainer(value, first == '[', *node, row);
    }
    if (node == nullptr) return true;
    std::string_view text;
    if (first == '"' && Fails(value.get_string().get(text))) return false;
    text = first == '"' ? Trimmed(text) : BareText(token);
    for (const size_t field : node->fields) {
      texts_[row * fields_.size() + field] = text;
      if (row > 0 && text.data() == nullptr) nulls_.push_back(row * fields_.size() + field);
    }
    return true;
  }

  bool TakeWhole(ondemand::value& value, const Node& node, size_t row) {
    ondemand::array array;
    std::string_view text;
    if (Fails(value.get_array().get(array)) || Fails(array.raw_json().get(text))) return false;
    for (const size_t field : node.fields) texts_[row * fields_.size() + field] = Trimmed(text);
    return true;
  }

  bool TakeContainer(ondemand::value& value, bool list, const Node& node, size_t row) {
    if (list && !node.fields.empty() && fields_[node.fields.front()].list) return TakeWhole(value, node, row);
    for (const size_t field : node.fields) {
      texts_[row * fields_.size() + field] = list ? "[...]" : "{...}";  // which is no number, and not absent
      if (fields_[field].numeric || fields_[field].list) continue;
      status_ = absl::InvalidArgumentError(Quoted(fields_[field].name) + " is not a single value");
      return false;
    }
    if (list && node.holds_readings && row == 0) return TakeReadings(value);
    return node.children.empty() || (list ? TakeList(value, node, row) : TakeObject(value, node, row));
  }

  const std::vector<Field> fields_;
  const Options options_;
  std::deque<Node> nodes_ = std::deque<Node>(1);
  bool indexed_ = false;  // some pointer starts with an index

  std::string_view text_;
  std::string padded_;
  ondemand::parser parser_;
  std::vector<std::string_view> texts_;  // [1 + count_, fields]
  std::vector<size_t> nulls_;            // in texts_: what a reading states to be missing
  size_t count_ = 0;
  bool nested_ = false, listed_ = false;
  absl::Status status_;
};

// False at a mistake.
bool ListObject(ondemand::value& value, const std::string& pointer, int depth, bool with_lists,
                std::vector<NamedText>& values) {
  constexpr size_t kMaxValues = 4096, kMaxName = 512;
  ondemand::object object;
  if (value.get_object().get(object)) return false;
  for (auto member : object) {
    std::string_view key, text;
    ondemand::value inner;
    if (member.unescaped_key().get(key) || member.value().get(inner) || values.size() == kMaxValues) return false;
    const std::string name = absl::StrCat(pointer, "/", absl::StrReplaceAll(ToAbsl(key), {{"~", "~0"}, {"/", "~1"}}));
    const std::string_view token = inner.raw_json_token();
    if (name.size() > kMaxName || (token.starts_with('[') && !with_lists)) continue;
    if (token.starts_with('{')) {
      if (depth < kMaxDepth && !ListObject(inner, name, depth + 1, with_lists, values)) return false;
      continue;
    }
    if (token.starts_with('"') && inner.get_string().get(text)) return false;
    values.push_back({depth == 1 && !key.starts_with('/') ? std::string(key) : name,
                      std::string(token.starts_with('"') ? Trimmed(text) : BareText(token))});
  }
  return true;
}

}  // namespace

std::unique_ptr<JsonRecords> JsonRecords::Create(const std::vector<Field>& fields, Options options) {
  return std::make_unique<Picker>(fields, std::move(options));
}

absl::Status CheckPointer(std::string_view name) {
  if (!name.starts_with('/')) return absl::OkStatus();
  const std::string unescaped = absl::StrReplaceAll(ToAbsl(name), {{"~0", ""}, {"~1", ""}});
  if (unescaped.find('~') == std::string::npos && std::ranges::count(name, '/') <= kMaxDepth) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Quoted(name) + " is not a JSON pointer of up to 64 levels: within a key, write ~ as ~0 and / as ~1");
}

std::vector<std::vector<NamedText>> ListJsonValues(std::string_view text, bool with_lists) {
  std::vector<std::vector<NamedText>> objects;
  if (!text.ends_with(text.starts_with('[') ? ']' : '}')) return objects;
  const simdjson::padded_string padded(text);
  ondemand::parser parser;
  ondemand::document document;
  ondemand::value value;
  if (parser.iterate(padded).get(document) || document.get_value().get(value)) return objects;
  if (ondemand::array array; text.starts_with('[') && !value.get_array().get(array)) {
    for (auto element : array) {
      if (element.get(value) || !ListObject(value, "", 1, with_lists, objects.emplace_back())) break;
    }
  } else {
    ListObject(value, "", 1, with_lists, objects.emplace_back());
  }
  return objects;
}

}  // namespace tidemill
