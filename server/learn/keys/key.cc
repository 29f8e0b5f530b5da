#include "learn/keys/key.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "base/key_error.h"
#include "base/log.h"
#include "base/range.h"
#include "base/status.h"

namespace tidemill::keys {
namespace {

// Each of these throws std::bad_variant_access, or aborts, if an entry's default does not suit its field.
template <typename Number>
  requires std::is_arithmetic_v<Number>
void Assign(Number* field, const Default& value) {
  *field = static_cast<Number>(std::get<double>(value));
}
template <typename Number>
void Assign(std::optional<Number>* field, const Default& value) {
  Assign(&field->emplace(), value);
}
void Assign(std::string* field, const Default& value) { *field = std::get<std::string>(value); }
void Assign(std::vector<std::string>* field, const Default& value) {
  *field = std::get<std::vector<std::string>>(value);
}
void Assign(const Choice& field, const Default& value) {
  const auto found = std::ranges::find(field.names, std::get<std::string>(value));
  if (found == field.names.end()) std::abort();
  field.set(found - field.names.begin());
}
template <typename Other>
void Assign(const Other& field, const Default& value) {
  if constexpr (requires { field.value; }) {
    Assign(field.value, value);
  } else {
    std::abort();
  }
}

template <typename Number>
  requires std::is_arithmetic_v<Number>
absl::Status CheckWithin(const std::string& name, Number* field, Range range) {
  return CheckRange(name.c_str(), static_cast<double>(*field), range.least, range.most);
}
template <typename Number>
absl::Status CheckWithin(const std::string& name, std::optional<Number>* field, Range range) {
  return field->has_value() ? CheckWithin(name, &**field, range) : absl::OkStatus();
}
absl::Status CheckWithin(const std::string& name, const Duration& field, Range range) {
  return CheckRange((name + " in seconds").c_str(), ToSeconds(*field.value), range.least, range.most);
}
template <typename Number>
  requires std::is_arithmetic_v<Number>
absl::Status CheckWithin(const std::string& name, std::vector<Number>* field, Range range) {
  const std::string item = "a number in " + name;
  for (Number& number : *field) TIDEMILL_RETURN_IF_ERROR(CheckWithin(item, &number, range));
  return absl::OkStatus();
}
absl::Status CheckWithin(const std::string& name, std::vector<std::string>* field, Range range) {
  if (field->size() < range.least || field->size() > range.most) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " has ", field->size(), " names; it needs from ", range.least, " to ", range.most));
  }
  absl::flat_hash_set<std::string> seen;
  for (const std::string& item : *field) {
    if (item.empty()) return absl::InvalidArgumentError(name + " has an empty name");
    if (!seen.insert(item).second)
      return absl::InvalidArgumentError(absl::StrCat(name, " has ", Quoted(item), " twice"));
  }
  return absl::OkStatus();
}
template <typename Other>
absl::Status CheckWithin(const std::string& name, const Other& field, Range range) {
  if constexpr (requires { field.value; }) {
    return CheckWithin(name, field.value, range);
  } else {
    return absl::InternalError(name + " is not of a type that can have a range");
  }
}

}  // namespace

Scope ForTask(const ModelKind& kind, bool applies) {
  return {applies, absl::StrCat("does not apply to task = \"", kind.name, "\"")};
}

Scope ForSequenceNetworks(const ModelKind& kind) {
  return {kind.sequence_network(), R"(needs sample = "sequence" or task = "next_token")"};
}

// A forecast of sequences is refused as such, which says more than a complaint about each of its keys.
Scope ForStepNetworks(const ModelKind& kind, std::string otherwise) {
  return {!kind.sequence_network() || kind.forecasts(), std::move(otherwise)};
}

Scope ForAnomalyScores(const ModelKind& kind) {
  return {kind.scores_anomalies() || kind.forecasts(),
          "does not apply to labelled sequences, which have no anomaly score"};
}

void SetDefault(const Key& key) {
  if (key.usual) std::visit([&](const auto& field) { Assign(field, *key.usual); }, key.field);
}

absl::Status CheckLimits(const Key& key) {
  absl::Status status;
  if (key.range) {
    const std::string_view path = key.name;
    const std::string name(path.substr(path.rfind('.') + 1));
    status = std::visit([&](const auto& field) { return CheckWithin(name, field, *key.range); }, key.field);
  }
  if (status.ok() && key.check) status = key.check();
  return Blame({key.name}, std::move(status));
}

absl::Status CheckLimits(absl::FunctionRef<void(Visitor)> visit) {
  absl::Status status;
  visit([&](const Key& key) {
    if (status.ok() && key.scope.applies) status = CheckLimits(key);
  });
  return status;
}

absl::Status Require(bool condition, std::string_view otherwise) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(ToAbsl(otherwise));
}

}  // namespace tidemill::keys
