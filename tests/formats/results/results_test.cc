#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "formats/results/result_file.h"
#include "formats/results/result_json.h"

namespace tidemill {
namespace {

Schema WithQuantiles() {
  return {.model = "m", .inputs = {"a", "b"}, .targets = {"a", "b"}, .horizon = 2, .quantiles = {0.001, 0.9}};
}

// A quantile's digits are its target, its level and its step.
Result FullForecast() {
  return {.device = "d",
          .id = "7",
          .time = 0,
          .inputs = {1, 2},
          .loss = 0.5,
          .anomaly = 0.25,
          .values = {1, 2, 3, 4},
          .lower = {0, 1, 2, 3},
          .upper = {2, 3, 4, 5},
          .quantiles = {111, 112, 121, 122, 211, 212, 221, 222},
          .forecast_times = {kSecond, 2 * kSecond}};
}

std::map<std::string, std::string> CsvCells(const Schema& schema, const Result& result) {
  const ResultFile file(schema, false, "", "csv");
  std::string header = file.Header(), row;
  file.Append(result, row);
  header.back() = row.back() = ',';
  const std::vector<std::string> names = absl::StrSplit(header, ','), cells = absl::StrSplit(row, ',');
  EXPECT_EQ(cells.size(), names.size());
  std::map<std::string, std::string> named;
  for (size_t i = 0; i < std::min(names.size(), cells.size()); ++i) named[names[i]] = cells[i];
  return named;
}

std::string WithFields(const Schema& schema, const Result& result, const std::vector<std::string>& names) {
  std::string json;
  AppendJson(schema, result, ResultFields::Parse(names, schema, result.row_time != kNoTime).value(), json);
  return json;
}

TEST(ResultFileTest, EachQuantileIsUnderItsOwnName) {
  auto cells = CsvCells(WithQuantiles(), FullForecast());
  EXPECT_EQ(cells["forecast.a.quantiles.0.001.2"], "112");
  EXPECT_EQ(cells["forecast.a.quantiles.0.9.1"], "121");
  EXPECT_EQ(cells["forecast.b.quantiles.0.001.1"], "211");
  EXPECT_EQ(cells["forecast_times.2"], "1970-01-01T00:00:02Z");
  EXPECT_NE(QuantileName(0.12345671), QuantileName(0.12345672));
}

TEST(ResultFileTest, ASampleThatWasPassedOverHasEmptyCells) {
  const auto cells = CsvCells(WithQuantiles(), {.device = "d", .inputs = {1, 2}});
  EXPECT_EQ(cells.at("inputs.b"), "2");
  for (const auto& [name, cell] : cells) EXPECT_TRUE(!name.starts_with("forecast") || cell.empty()) << name;
}

TEST(ResultFieldsTest, OnlyTheChosenOnesAreWrittenBesideWhoseResultItIs) {
  const std::string start = R"({"model":"m","device":"d","outcome":"accepted")";
  EXPECT_EQ(WithFields(WithQuantiles(), FullForecast(), {"device"}), start + "}");
  EXPECT_EQ(WithFields(WithQuantiles(), FullForecast(), {"forecast.upper", "alert"}),
            start + R"(,"alert":false,"forecast":{"a":{"upper":[2,3]},"b":{"upper":[4,5]}}})");
  EXPECT_EQ(WithFields(WithQuantiles(), FullForecast(), {"forecast.quantiles"}),
            start + R"(,"forecast":{"a":{"quantiles":{"0.001":[111,112],"0.9":[121,122]}},)" +
                R"("b":{"quantiles":{"0.001":[211,212],"0.9":[221,222]}}}})");
  EXPECT_EQ(WithFields(WithQuantiles(), {.device = "d", .outcome = Outcome::kRejected, .reason = "why"}, {"forecast"}),
            R"({"model":"m","device":"d","outcome":"rejected","reason":"why"})");
  const Schema classes{.model = "m", .task = TaskKind::kClassify, .labels = {"y"}, .classes = {"p", "q"}};
  EXPECT_EQ(WithFields(classes, {.device = "d", .values = {0.25, 0.75}, .predicted_class = 1}, {"class"}),
            start + R"(,"class":"q"})");
}

TEST(ResultFieldsTest, EachNameAddsItsOwnKeyAndAllOfThemMakeTheWhole) {
  Result result = FullForecast();
  result.row_time = 0;
  std::vector<std::string> names = {"model"};
  for (const std::string name :
       {"id", "time", "model_step", "row", "loss", "anomaly", "alert", "forecast", "forecast_times", "inputs"}) {
    const std::string key = absl::StrCat("\"", name, "\":");
    EXPECT_THAT(WithFields(WithQuantiles(), result, names), testing::Not(testing::HasSubstr(key)));
    names.push_back(name);
    EXPECT_THAT(WithFields(WithQuantiles(), result, names), testing::HasSubstr(key));
  }
  EXPECT_EQ(WithFields(WithQuantiles(), result, names), WithFields(WithQuantiles(), result, {}));
}

TEST(ResultFieldsTest, AFieldThatTheModelNeverHasIsRefused) {
  const Schema plain{.inputs = {"a"}, .targets = {"a"}};
  for (const std::string name : {"forecast.quantiles", "row", "class", "value", ""}) {
    EXPECT_THAT(
        ResultFields::Parse({&name, 1}, plain, false).status().ToString(),
        testing::AllOf(testing::HasSubstr("have no \"" + name + "\""), testing::HasSubstr("\"forecast.value\"")));
  }
}

}  // namespace
}  // namespace tidemill
