#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace tidemill {

// The named values of a query, or of a body that is one flat object. All are UTF-8. Each reader notes a mistake and
// goes on, so ask for status() after the last.
class ApiArguments {
 public:
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  // Anything that is not one of `names` is an error.
  static absl::StatusOr<ApiArguments> OfQuery(const Pairs& query, const std::vector<std::string>& names);
  // Likewise. An empty body is an empty object, and a key that is null is absent.
  static absl::StatusOr<ApiArguments> OfBody(std::string_view body, const std::vector<std::string>& names);

  // The only one that takes a name more than once.
  std::vector<std::string> List(const std::string& name) const;
  // One that is absent is empty, false, 0 or `absent`.
  std::string Text(const std::string& name);
  // Refuses one that is given empty, as by a template that came out so, which must not pass for absent.
  std::string FilledText(const std::string& name, const char* wanted);
  bool Flag(const std::string& name);
  size_t Count(const std::string& name);
  Nanos Duration(const std::string& name);
  // ISO 8601, or how long ago.
  Nanos Time(const std::string& name, Nanos absent = kNoTime);
  // It must be there.
  double Number(const std::string& name);

  // Notes that its value is not `wanted`.
  void Refuse(const std::string& name, const char* wanted);
  const absl::Status& status() const { return status_; }

 private:
  Pairs given_;
  absl::Status status_;
};

}  // namespace tidemill
