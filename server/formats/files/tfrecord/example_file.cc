#include "formats/files/tfrecord/example_file.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <set>

#include "base/log.h"
#include "base/status.h"
#include "formats/files/record_file.h"
#include "formats/files/tfrecord/example.h"
#include "formats/files/tfrecord/tfrecord.h"
#include "formats/mapping/sequence_limits.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kListedFeatures = 100;

enum class Need { kNone, kOneOfThem, kAlways };

// A feature that the model reads, and what the present record has in it.
struct Column {
  std::string name;
  Need need = Need::kNone;
  bool met = false;  // in any record so far
  const Feature* feature = nullptr;
  bool has_numbers = false, has_texts = false;  // whether those below are of this record
  std::vector<double> numbers;
  std::vector<std::string> texts;

  absl::Status Fault(const std::string& what) const {
    return absl::InvalidArgumentError(absl::StrCat("the feature ", Quoted(name), " ", what));
  }
};

// A feature's whole list or, as "/name/3", one of its values.
struct Place {
  Column* column = nullptr;
  std::optional<size_t> index;

  template <typename T>
  std::span<const T> In(const std::vector<T>& list) const {
    if (!index) return list;
    return *index < list.size() ? std::span(list).subspan(*index, 1) : std::span<const T>();
  }
  absl::Status CheckSingle(size_t count) const {
    if (count <= 1) return absl::OkStatus();
    return column->Fault(absl::StrCat("has ", count, " values where one is expected; the first would be named ",
                                      Quoted("/" + column->name + "/0")));
  }
};

// Gives the features of an Example their meaning. Device, id, time and categories go by way of text, and so follow the
// rules of every other format.
class ExampleMapper {
 public:
  ExampleMapper(const Schema& schema, SourceOptions source, Transcoder transcoder, std::shared_ptr<RepeatedHour> hour)
      : sequence_(schema.kind().windows()),
        width_(schema.inputs.size()),
        max_steps_(schema.max_steps),
        classes_(schema.classes),
        numbered_classes_(std::ranges::none_of(classes_, [](auto& name) { return std::isnan(ParseNumber(name)); })),
        missing_texts_(source.missing),
        transcoder_(std::move(transcoder)) {
    const auto locate = [&](const std::string& name, Need need) {
      const auto moved = std::ranges::find_if(source.fields, [&](const auto& field) { return field.first == name; });
      return Want(moved == source.fields.end() ? name : moved->second, need);
    };
    if (source.window.empty()) {
      for (const std::string& name : schema.inputs) inputs_.push_back(locate(name, Need::kOneOfThem));
    } else {
      window_ = Want(std::exchange(source.window, ""), Need::kAlways);
    }
    if (!schema.text.empty()) text_ = locate(schema.text, Need::kAlways);
    if (!schema.tokens.empty()) tokens_ = locate(schema.tokens, Need::kAlways);
    for (const std::string& name : schema.labels) labels_.push_back(locate(name, Need::kNone));

    names_.emplace(RecordMapper::ForSamples({.categories = schema.categories}, source, std::move(hour)));
    const std::vector<std::string> categories = names_->InputNames();
    for (const Field& field : names_->fields()) {
      fields_.push_back(
          Want(field.name, std::ranges::count(categories, field.name) > 0 ? Need::kOneOfThem : Need::kAlways));
    }
    for (const std::string& text : source.missing) {
      const double number = ParseNumber(text);
      if (!std::isnan(number)) missing_numbers_.insert(missing_numbers_.end(), {number, static_cast<float>(number)});
    }
  }

  // Finds the features of `record`, which must stay as it is until Map has returned.
  absl::Status Find(std::string_view record) {
    TIDEMILL_RETURN_IF_ERROR(ReadExample(record, features_));
    for (Column& column : columns_) {
      column.feature = nullptr;
      column.has_numbers = column.has_texts = false;
    }
    for (const Feature& feature : features_) {
      const auto found = by_name_.find(ToAbsl(feature.name));
      if (found == by_name_.end()) continue;
      found->second->feature = &feature;
      found->second->met = true;
    }
    return absl::OkStatus();
  }

  // Fills a cleared sample.
  absl::Status Map(Sample& sample) {
    record_.clear();
    for (const Place& place : fields_) {
      TIDEMILL_ASSIGN_OR_RETURN(record_.emplace_back(), Text(place));
    }
    names_->Map("", record_, sample);
    if (!sample.problem.empty()) return absl::InvalidArgumentError(sample.problem);
    if (sample.time == kNoTime && !names_->time_fields().empty())
      return absl::InvalidArgumentError("the time is empty");
    for (const Place* place : {&window_, &text_, &tokens_}) {
      if (place->column != nullptr && place->column->feature == nullptr) return place->column->Fault("is absent");
    }
    TIDEMILL_RETURN_IF_ERROR(window_.column != nullptr ? ReadWindow(sample.values)
                             : sequence_               ? ReadLists(sample.values)
                                                       : ReadEach(inputs_, sample.values));
    if (text_.column != nullptr) TIDEMILL_RETURN_IF_ERROR(ReadText(sample.text));
    if (tokens_.column != nullptr) TIDEMILL_RETURN_IF_ERROR(ReadTokens(sample.tokens));
    if (!classes_.empty()) return ReadClass(labels_.front(), sample.label);
    TIDEMILL_RETURN_IF_ERROR(ReadEach(labels_, sample.label));
    if (std::ranges::all_of(sample.label, [](double value) { return std::isnan(value); })) sample.label.clear();
    return absl::OkStatus();
  }

  const std::vector<Feature>& features() const { return features_; }

  // The features that no record has had so far. With `needed`, only those that no sample can do without.
  std::vector<std::string> Unmet(bool needed) const {
    const bool any_input =
        std::ranges::any_of(columns_, [](auto& each) { return each.need == Need::kOneOfThem && each.met; });
    std::vector<std::string> names;
    for (const Column& column : columns_) {
      const bool spare =
          column.need == Need::kNone ||
          (column.need == Need::kOneOfThem && (any_input || text_.column || tokens_.column || window_.column));
      if (!column.met && !(needed && spare)) names.push_back(column.name);
    }
    return names;
  }

 private:
  Place Want(std::string name, Need need) {
    Place place;
    if (name.starts_with('/')) {
      const size_t last = name.rfind('/');
      if (size_t index = 0; last > 0 && absl::SimpleAtoi(name.substr(last + 1), &index)) {
        place.index = index;
        name.resize(last);
      }
      name = absl::StrReplaceAll(name.substr(1), {{"~1", "/"}, {"~0", "~"}});
    }
    Column*& column = by_name_[name];
    if (column == nullptr) column = &columns_.emplace_back(Column{.name = name});
    column->need = std::max(column->need, need);
    place.column = column;
    return place;
  }

  bool SpellsMissing(std::string_view text) const {
    return text.empty() || MeansMissing(text) || std::ranges::count(missing_texts_, text) > 0;
  }

  absl::StatusOr<std::span<const std::string>> Texts(const Place& place) {
    Column& column = *place.column;
    if (column.feature == nullptr) return std::span<const std::string>();
    if (std::exchange(column.has_texts, true)) return place.In(column.texts);
    absl::Status status = ReadTexts(*column.feature, column.texts);
    if (!status.ok()) return column.Fault(Message(status));
    if (!transcoder_.converts() || column.feature->kind != Feature::Kind::kBytes) return place.In(column.texts);
    for (std::string& text : column.texts) {
      const std::string stored = std::exchange(text, "");
      std::string_view bytes = stored;
      status.Update(transcoder_.Append(bytes, /*last=*/true, text));
    }
    if (!status.ok()) return column.Fault("cannot be read: " + Message(status));
    return place.In(column.texts);
  }

  absl::StatusOr<std::string_view> Text(const Place& place) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::span<const std::string> texts, Texts(place));
    TIDEMILL_RETURN_IF_ERROR(place.CheckSingle(texts.size()));
    return texts.empty() ? std::string_view() : Trimmed(texts.front());
  }

  // As ReadNumbers, but it also takes numbers as text, and makes those that are missing kMissing.
  absl::StatusOr<size_t> Decode(Column& column, std::vector<double>& numbers) {
    absl::StatusOr<size_t> width = 0;
    numbers.clear();
    if (column.feature != nullptr && HoldsNumbers(*column.feature)) {
      width = ReadNumbers(*column.feature, numbers);
      if (!width.ok()) return column.Fault(Message(width.status()));
    } else {
      TIDEMILL_ASSIGN_OR_RETURN(const std::span<const std::string> texts, Texts({&column}));
      for (const std::string& text : texts) {
        if (!std::isnan(numbers.emplace_back(ParseNumber(Trimmed(text)))) || SpellsMissing(Trimmed(text))) continue;
        return column.Fault(
            "has bytes that are no number: write a float_list, an int64_list or tf.io.serialize_tensor");
      }
    }
    for (const double missing : missing_numbers_) std::ranges::replace(numbers, missing, kMissing);
    std::ranges::replace_if(numbers, [](double value) { return std::isinf(value); }, kMissing);
    return width;
  }

  absl::StatusOr<std::span<const double>> Numbers(const Place& place) {
    Column& column = *place.column;
    if (!std::exchange(column.has_numbers, true)) TIDEMILL_RETURN_IF_ERROR(Decode(column, column.numbers).status());
    return place.In(column.numbers);
  }

  absl::Status ReadEach(const std::vector<Place>& places, std::vector<double>& values) {
    for (const Place& place : places) {
      TIDEMILL_ASSIGN_OR_RETURN(const std::span<const double> numbers, Numbers(place));
      TIDEMILL_RETURN_IF_ERROR(place.CheckSingle(numbers.size()));
      values.push_back(numbers.empty() ? kMissing : numbers.front());
    }
    return absl::OkStatus();
  }

  absl::Status ReadWindow(std::vector<double>& values) {
    Column& column = *window_.column;
    if (window_.index) return column.Fault("is the window, so name it without an index");
    TIDEMILL_ASSIGN_OR_RETURN(const size_t width, Decode(column, values));
    if (width != 0 && width != width_) {
      return column.Fault(absl::StrCat("has ", width, " values in each step, and the model takes ", width_));
    }
    if (width_ > 0 && values.size() % width_ == 0) return CheckSteps(values.size() / width_, max_steps_);
    return column.Fault(absl::StrCat("has ", values.size(), " values, which are not whole steps of ", width_));
  }

  // Each input's own list has a value for each step.
  absl::Status ReadLists(std::vector<double>& values) {
    for (size_t input = 0; input < width_; ++input) {
      TIDEMILL_ASSIGN_OR_RETURN(const std::span<const double> list, Numbers(inputs_[input]));
      if (list.empty()) continue;
      const Column& column = *inputs_[input].column;
      TIDEMILL_RETURN_IF_ERROR(CheckSteps(list.size(), max_steps_));
      if (values.empty()) values.assign(list.size() * width_, kMissing);
      if (values.size() != list.size() * width_) {
        return column.Fault(
            absl::StrCat("has ", list.size(), " steps, and the inputs before it ", values.size() / width_));
      }
      for (size_t step = 0; step < list.size(); ++step) values[step * width_ + input] = list[step];
    }
    return absl::OkStatus();
  }

  absl::Status ReadText(std::string& text) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::span<const std::string> words, Texts(text_));
    text = absl::StrJoin(words, " ");
    if (IsUtf8(text)) return CheckTextBytes(text.size(), max_steps_);
    text.clear();
    return text_.column->Fault(R"(is not UTF-8 text: set encoding, such as "windows-1252")");
  }

  absl::Status ReadTokens(std::vector<int32_t>& tokens) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::span<const double> ids, Numbers(tokens_));
    TIDEMILL_RETURN_IF_ERROR(CheckSteps(ids.size(), max_steps_));
    for (const double id : ids) {
      if (std::isnan(id)) continue;
      if (id != std::floor(id) || std::abs(id) > INT32_MAX) {
        return tokens_.column->Fault(absl::StrCat("has ", id, ", which is no token's id"));
      }
      tokens.push_back(static_cast<int32_t>(id));
    }
    return absl::OkStatus();
  }

  // By name, by index, or one-hot. Where every class's name is a number, a number is a name.
  absl::Status ReadClass(const Place& place, std::vector<double>& label) {
    std::string name;
    if (const Feature* feature = place.column->feature; feature != nullptr && HoldsNumbers(*feature)) {
      TIDEMILL_ASSIGN_OR_RETURN(const std::span<const double> numbers, Numbers(place));
      if (numbers.size() == classes_.size()) {
        label = {static_cast<double>(std::ranges::find(numbers, 1) - numbers.begin())};
        if (label[0] < std::ssize(numbers) && std::ranges::count(numbers, 0) + 1 == std::ssize(numbers))
          return absl::OkStatus();
        return place.column->Fault("has a value for each class, but not a single 1 among zeros");
      }
      TIDEMILL_RETURN_IF_ERROR(place.CheckSingle(numbers.size()));
      if (numbers.empty() || std::isnan(numbers[0])) return absl::OkStatus();
      const double number = numbers[0];
      const bool whole = number == std::floor(number) && std::abs(number) < 1e18;
      if (!numbered_classes_ && whole && number >= 0 && number < std::ssize(classes_)) {
        label = {number};
        return absl::OkStatus();
      }
      name = whole ? absl::StrCat(static_cast<int64_t>(number)) : absl::StrCat(number);
    } else {
      TIDEMILL_ASSIGN_OR_RETURN(name, Text(place));
      if (std::ranges::count(missing_texts_, name) > 0) return absl::OkStatus();
    }
    const absl::StatusOr<int> index = FindClass(classes_, name);
    if (index.ok()) label = {static_cast<double>(*index)};
    return SpellsMissing(name) ? absl::OkStatus() : index.status();
  }

  const bool sequence_;  // whether the inputs have a value for each step
  const size_t width_, max_steps_;
  const std::vector<std::string> classes_;
  const bool numbered_classes_;
  const std::vector<std::string> missing_texts_;
  std::vector<double> missing_numbers_;  // each also as a float holds it
  Transcoder transcoder_;
  std::optional<RecordMapper> names_;

  std::deque<Column> columns_;
  absl::flat_hash_map<std::string, Column*> by_name_;
  std::vector<Place> fields_, inputs_, labels_;  // `fields_` are those of `names_`
  Place window_, text_, tokens_;
  std::vector<Feature> features_;
  std::vector<std::string_view> record_;
};

class ExampleFile final : public FileReader<Sample> {
 public:
  ExampleFile(std::string path, std::unique_ptr<InputFile> file, const Schema& schema, const SourceOptions& source,
              Transcoder transcoder, std::shared_ptr<RepeatedHour> hour)
      : path_(std::move(path)),
        records_(std::move(file)),
        mapper_(schema, source, std::move(transcoder), std::move(hour)) {}

  // Reads until it has met the features that are needed, which usually takes one record.
  absl::Status Survey() {
    std::set<std::string> found;
    absl::Status unreadable;
    for (size_t bytes = 0; ahead_.size() < kSurveyRows && bytes < kSurveyBytes; bytes += ahead_.back().data.size()) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, records_.Next(record_));
      if (!more) break;
      const absl::Status status = mapper_.Find(ahead_.emplace_back(std::move(record_)).data);
      unreadable.Update(status);
      if (!status.ok()) continue;
      if (mapper_.Unmet(/*needed=*/true).empty()) return absl::OkStatus();
      for (const Feature& feature : mapper_.features()) {
        if (found.size() < kListedFeatures) found.emplace(feature.name);
      }
    }
    if (ahead_.empty()) return absl::OkStatus();  // a shard may well be empty
    if (found.empty() && !unreadable.ok())
      return absl::FailedPreconditionError("its first record: " + Message(unreadable));
    return absl::FailedPreconditionError(
        absl::StrCat("its first records have no feature ", QuotedList(mapper_.Unmet(/*needed=*/true)),
                     ". The features found are ", QuotedList(std::vector(found.begin(), found.end())),
                     ". Correct the names, or set fields, or window if one feature has all the inputs"));
  }

  absl::StatusOr<bool> Next(Sample& sample) override {
    if (ahead_.empty()) {
      const absl::StatusOr<bool> more = records_.Next(record_);
      if (!more.ok()) return InFile(path_, more.status());
      if (!*more) return false;
    } else {
      record_ = std::move(ahead_.front());
      ahead_.pop_front();
    }
    sample.Clear();
    absl::Status status = mapper_.Find(record_.data);
    if (status.ok()) status = mapper_.Map(sample);
    if (status.ok()) return true;
    sample.problem = absl::StrCat("record ", record_.number, ": ", status.message());
    ShedSequence(sample);
    return true;
  }

  double progress() const override { return records_.progress(); }

  std::vector<std::string> warnings() const override {
    const std::vector<std::string> unmet = mapper_.Unmet(/*needed=*/false);
    if (unmet.empty() || record_.number == 0) return {};
    return {AboutFile(path_, "there is no feature " + QuotedList(unmet))};
  }

 private:
  const std::string path_;
  TfRecordReader records_;
  ExampleMapper mapper_;
  std::deque<TfRecord> ahead_;  // surveyed, and not yet given out
  TfRecord record_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileReader<Sample>>> OpenExampleFile(const std::string& path,
                                                                    std::unique_ptr<InputFile> file,
                                                                    const Schema& schema, const SourceOptions& source,
                                                                    std::shared_ptr<RepeatedHour> hour) {
  TIDEMILL_ASSIGN_OR_RETURN(Transcoder transcoder, Transcoder::Create(source.encoding));
  auto reader =
      std::make_unique<ExampleFile>(path, std::move(file), schema, source, std::move(transcoder), std::move(hour));
  if (const absl::Status status = reader->Survey(); !status.ok()) return InFile(path, status);
  return reader;
}

}  // namespace tidemill
