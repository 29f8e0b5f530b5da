#include "transport/fleet/fleet.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "base/archive.h"
#include "base/device_pattern.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "learn/fleet/survey.h"
#include "pipeline/model.h"

namespace tidemill {
namespace {

constexpr size_t kMostNumbersOnAPage = 65536;
constexpr Nanos kLongestSumStep = 366 * kDay;

// What a page token holds. Any worker can read it, also after a restart.
struct PageMark {
  void Transfer(Archive& archive) { archive(order, reverse, key.rank, key.device); }

  uint8_t order = 0;
  bool reverse = false;
  OrderKey key;
};

std::string TokenAfter(const Survey& survey, const OrderKey& key) {
  PageMark mark{static_cast<uint8_t>(survey.order), survey.reverse, key};
  std::string bytes;
  Archive::Writing(bytes)(mark);
  return absl::WebSafeBase64Escape(bytes);
}

absl::StatusOr<OrderKey> ReadPageToken(const DeviceQuery& query) {
  std::string bytes;
  const bool readable =
      query.page_token.size() <= 2 * kMaxNameBytes && absl::WebSafeBase64Unescape(query.page_token, &bytes);
  PageMark mark;
  Archive archive = Archive::Reading(bytes);
  archive(mark);
  if (!readable || !archive.ok() || !archive.at_end())
    return absl::InvalidArgumentError("page_token is not one that the service gave");
  if (mark.order != static_cast<uint8_t>(query.order) || mark.reverse != query.reverse)
    return absl::InvalidArgumentError("page_token is for another order; start again without it");
  return std::move(mark.key);
}

absl::Status CheckDeviceName(const std::string& name) {
  if (!name.empty() && name.size() <= kMaxNameBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("a device's name must have 1 to ", kMaxNameBytes, " bytes"));
}

// With each name once.
absl::StatusOr<DeviceSelection> CheckedSelection(DeviceSelection selection) {
  std::vector<std::string>& names = selection.names;
  if (names.size() > DeviceSelection::kMostNames) {
    return absl::InvalidArgumentError(absl::StrCat(names.size(), " devices are named, and the limit is ",
                                                   DeviceSelection::kMostNames, "; split them, or use a pattern"));
  }
  for (const std::string& name : names) TIDEMILL_RETURN_IF_ERROR(CheckDeviceName(name));
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  if (!selection.pattern.empty()) TIDEMILL_RETURN_IF_ERROR(CheckDevicePattern(selection.pattern));
  if (selection.search.size() > kMaxNameBytes)
    return absl::InvalidArgumentError(
        absl::StrCat("a search may have at most ", kMaxNameBytes, " bytes, as a name may"));
  return selection;
}

// Of a page of results.
size_t MostResults(const Schema& schema) {
  constexpr size_t kOfTokens = 64;
  const size_t numbers = schema.predicted_numbers() + 2 * schema.outputs() + schema.horizon +
                         (schema.kind().standalone ? 0 : schema.inputs.size()) +
                         (schema.kind().answer == AnswerForm::kNextTokens ? kOfTokens : 0);
  return std::max<size_t>(1, kMostNumbersOnAPage / numbers);
}

absl::StatusOr<Survey> SurveyForPage(Survey::Kind kind, const Schema& schema, DeviceQuery query) {
  if (query.page_size > DeviceQuery::kLargestPage) {
    return absl::InvalidArgumentError(
        absl::StrCat("page_size is ", query.page_size, ", and the limit is ", DeviceQuery::kLargestPage));
  }
  if (static_cast<size_t>(query.order) >= kDeviceOrderNames.size())
    return absl::InvalidArgumentError("there is no such order");
  size_t limit = query.page_size > 0 ? query.page_size : DeviceQuery::kUsualPage;
  if (kind == Survey::Kind::kResults) limit = std::min(limit, MostResults(schema));
  Survey survey{.kind = kind, .order = query.order, .reverse = query.reverse, .limit = static_cast<uint32_t>(limit)};
  TIDEMILL_ASSIGN_OR_RETURN(survey.selection, CheckedSelection(std::move(query.selection)));
  if (!query.page_token.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(survey.after, ReadPageToken(query));
  }
  return survey;
}

DevicePage PageFrom(const Survey& survey, FleetFindings findings) {
  DevicePage page{.total = findings.selected,
                  .unknown = std::move(findings.unknown),
                  .absent_workers = std::move(findings.absent_workers)};
  if (findings.following > findings.rows.size() && !findings.rows.empty())
    page.next_page_token = TokenAfter(survey, findings.rows.back().key);
  for (FleetFindings::Row& row : findings.rows) {
    if (!row.present) continue;
    page.devices.push_back(std::move(row.detail.summary));
    if (row.detail.latest) page.results.push_back(*std::move(row.detail.latest));
  }
  return page;
}

void AskForPage(Model& model, Survey::Kind kind, DeviceQuery query, FleetCallback<DevicePage> done) {
  const absl::StatusOr<Survey> survey = SurveyForPage(kind, model.schema(), std::move(query));
  if (!survey.ok()) return done(survey.status());
  model.TakeSurvey(*survey, [ordering = Survey{.order = survey->order, .reverse = survey->reverse},
                             done = std::move(done)](absl::StatusOr<FleetFindings> findings) {
    if (!findings.ok()) return done(findings.status());
    done(PageFrom(ordering, *std::move(findings)));
  });
}

ForecastSum SumFrom(size_t targets, FleetFindings findings) {
  ForecastSum sum{.devices = findings.summed,
                  .stale = findings.stale,
                  .left_out_count = findings.left_out_count,
                  .left_out = std::move(findings.left_out),
                  .absent_workers = std::move(findings.absent_workers)};
  for (const auto& [time, cells] : findings.sums) sum.times.push_back(time);
  for (size_t target = 0; target < targets; ++target) {
    for (const auto& [time, cells] : findings.sums) {
      const FleetFindings::Sum cell = target < cells.size() ? cells[target] : FleetFindings::Sum();
      const double value = cell.count > 0 ? cell.value : kMissing;
      sum.counts.push_back(cell.count);
      sum.values.push_back(value);
      sum.lower.push_back(value - cell.below);
      sum.upper.push_back(value + cell.above);
      sum.independent_lower.push_back(value - std::sqrt(cell.squares_below));
      sum.independent_upper.push_back(value + std::sqrt(cell.squares_above));
    }
  }
  return sum;
}

// It frees itself.
class Deletion final : public Command {
 public:
  Deletion(std::string name, std::function<void(absl::Status)> done) : done_(std::move(done)) {
    kind = Kind::kResetDevice;
    device = std::move(name);
  }

  void OnDone() override {
    const std::unique_ptr<Deletion> self(this);
    done_(status);
  }

 private:
  const std::function<void(absl::Status)> done_;
};

}  // namespace

absl::StatusOr<DeviceOrder> ParseDeviceOrder(std::string_view name) {
  if (name.empty()) return DeviceOrder::kName;
  for (size_t order = 0; order < kDeviceOrderNames.size(); ++order) {
    if (name == kDeviceOrderNames[order]) return static_cast<DeviceOrder>(order);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no order ", Quoted(name), "; the orders are ", absl::StrJoin(kDeviceOrderNames, ", ")));
}

void ListDevices(Model& model, DeviceQuery query, FleetCallback<DevicePage> done) {
  AskForPage(model, Survey::Kind::kSummaries, std::move(query), std::move(done));
}

void ReadForecasts(Model& model, DeviceQuery query, FleetCallback<DevicePage> done) {
  AskForPage(model, Survey::Kind::kResults, std::move(query), std::move(done));
}

void SumForecasts(Model& model, SumQuery query, FleetCallback<ForecastSum> done) {
  const Schema& schema = model.schema();
  if (!schema.kind().forecasts()) {
    return done(absl::InvalidArgumentError(
        absl::StrCat("only forecasts can be summed, and the model's task is ", Name(schema.task))));
  }
  if (query.step < 0 || query.step > kLongestSumStep)
    return done(absl::InvalidArgumentError("the step of a sum must be from 0 to 366 days"));
  absl::StatusOr<DeviceSelection> selection = CheckedSelection(std::move(query.selection));
  if (!selection.ok()) return done(selection.status());
  model.TakeSurvey({.kind = Survey::Kind::kSum, .selection = *std::move(selection), .step = query.step},
                   [targets = schema.targets.size(), done = std::move(done)](absl::StatusOr<FleetFindings> findings) {
                     if (!findings.ok()) return done(findings.status());
                     done(SumFrom(targets, *std::move(findings)));
                   });
}

void InspectDevice(Model& model, std::string device, FleetCallback<DeviceDetail> done) {
  if (const absl::Status named = CheckDeviceName(device); !named.ok()) return done(named);
  const absl::Status unknown =
      absl::NotFoundError(absl::StrCat("model ", model.schema().model, " has no device ", Quoted(device)));
  model.TakeSurvey(
      {.kind = Survey::Kind::kDetails, .selection = {.names = {std::move(device)}}},
      [unknown, done = std::move(done)](absl::StatusOr<FleetFindings> findings) {
        if (!findings.ok()) return done(findings.status());
        if (!findings->absent_workers.empty()) {
          return done(absl::UnavailableError(absl::StrCat("the device's worker, ", findings->absent_workers[0],
                                                          ", is away or catching up; try again later")));
        }
        if (findings->rows.empty() || !findings->rows[0].present) return done(unknown);
        done(std::move(findings->rows[0].detail));
      });
}

void DeleteDevice(Model& model, std::string device, std::function<void(absl::Status)> done) {
  if (const absl::Status named = CheckDeviceName(device); !named.ok()) return done(named);
  Deletion* const deletion = std::make_unique<Deletion>(std::move(device), std::move(done)).release();  // until OnDone
  if (absl::Status taken = model.Submit(*deletion).status(); !taken.ok()) {
    deletion->status = std::move(taken);
    deletion->OnDone();
  }
}

}  // namespace tidemill
