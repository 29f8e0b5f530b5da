#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>

#include "app/init/judge.h"
#include "app/init/names.h"
#include "base/log.h"
#include "formats/mapping/quality.h"

namespace tidemill {
namespace {

using TextCounts = std::map<std::string, size_t>;
constexpr size_t kMostQualities = 16;

// OPC spells them as in "GoodLocalOverride" and "Bad_NotConnected".
bool SaysGood(const std::string& text) {
  return absl::AsciiStrToLower(text).starts_with("good") || IsOneOf(text, "ok valid gut");
}
bool SaysBad(const std::string& text) {
  const std::string small = absl::AsciiStrToLower(text);
  return small.starts_with("bad") || small.starts_with("uncertain") ||
         IsOneOf(text, "invalid questionable suspect doubtful stale schlecht");
}

template <typename Test>
Texts Those(const TextCounts& counts, Test test) {
  Texts texts;
  for (const auto& [text, count] : counts) {
    if (test(text)) texts.push_back(text);
  }
  return texts;
}

Texts Spellings(const TextCounts& counts, const char* word) {
  Texts texts = Those(counts, [&](const std::string& text) { return IsOneOf(text, word); });
  if (texts.empty()) texts.emplace_back(word);
  return texts;
}

// Of a column of numbers or truth values. "q" may be a flow and "status" a pump's, so its name is not enough.
Texts GoodCodes(const Column& column, const TextCounts& counts, bool long_form) {
  const bool truth = Those(counts, [](auto& text) { return IsOneOf(text, "true false"); }).size() == counts.size();
  const bool named =
      (HasWord(column.name, "quality qual qc") && !HasWord(column.name, "air water link signal power")) ||
      IsOneOf(column.name, "valid isvalid validity dataintegrity good isgood statuscode") ||
      ((truth || long_form) && IsOneOf(column.name, "q ok"));
  if (truth && long_form && IsOneOf(column.name, "bad isbad invalid questionable error"))
    return Spellings(counts, "false");
  if (!column.whole || (!named && !(long_form && IsOneOf(column.name, "status flag")))) return {};
  if (truth) return named ? Spellings(counts, "true") : Texts();
  const std::string& usual = std::ranges::max_element(counts, {}, &TextCounts::value_type::second)->first;
  if (counts.contains("192")) return Those(counts, IsGoodOpcCode);
  if (counts.contains("0") && !Those(counts, IsBadOpcCode).empty()) return {"0"};
  // Historians differ in whether 0, 1 or 100 is good, but most readings are.
  const bool mostly = counts.at(usual) * 3 >= column.filled * 2;
  return named && mostly && IsOneOf(usual, "0 1 3 100 100.0") ? Texts{usual} : Texts();
}

// Empty if it is no quality.
Texts GoodTexts(const Column& column, bool long_form) {
  if (column.distinct > kMostQualities || column.filled == 0 || column.tag) return {};
  TextCounts counts;
  for (const std::string& text : column.texts) {
    if (!text.empty()) ++counts[text];
  }
  if (column.words == 0) return column.numeric > 0 ? GoodCodes(column, counts, long_form) : Texts();
  Texts good = Those(counts, SaysGood);
  const size_t bad = Those(counts, SaysBad).size();
  const bool named = (HasWord(column.name, "quality qual qc") && !HasWord(column.name, "air water")) ||
                     IsOneOf(column.name, "q statuscode") || (long_form && IsOneOf(column.name, "status flag"));
  if (!named && (bad == 0 || good.size() + bad < counts.size())) return {};
  return good.empty() && bad > 0 ? Texts{"Good"} : good;
}

}  // namespace

void FindQuality(Judgement& judgement) {
  Findings& findings = judgement.findings;
  const bool long_form = std::ranges::any_of(
      judgement.unused, [](const Column* column) { return IsPlainValue(column->name) && column->numeric > 0; });
  Columns flags;
  for (const Column* column : judgement.unused) {
    if (!GoodTexts(*column, long_form).empty()) flags.push_back(column);
  }
  if (flags.empty()) return;
  Texts names;
  judgement.Use(flags, names);

  const auto values = std::ranges::count_if(judgement.unused, [](auto* column) { return MayBeValue(*column); });
  // Where there are several, the one that flags the most readings.
  const Column& flag = **std::ranges::max_element(flags, {}, &Column::distinct);
  const bool of_one_input = std::ranges::any_of(judgement.unused, [&](const Column* column) {
    return MayBeValue(*column) && column->name.size() > 1 && flag.name.starts_with(column->name);
  });
  const bool nested = flag.name.starts_with('/') && flags.size() > 1;
  if (values > 1 && (of_one_input || nested || (flags.size() > 1 && !long_form))) {
    return findings.Note("The quality in ", QuotedList(names),
                         " is that of single inputs, whereas `quality` is for a whole row. It is not applied, so bad "
                         "readings are read as values.");
  }
  Texts good = GoodTexts(flag, long_form);
  if (flag.filled < flag.texts.size()) good.emplace_back();  // OPC UA leaves a good status out
  findings.source.quality = flag.name;
  for (size_t row = 0; row < flag.texts.size(); ++row)
    judgement.bad[row] = std::ranges::count(good, flag.texts[row]) == 0;
  // The reader's own list has words that may come later, such as "GoodLocalOverride". But it would reject the
  // bad codes that go with 192, such as 0.
  const bool usual = std::ranges::all_of(flag.texts, [&](const std::string& text) {
    if (IsGoodOpcCode(text)) return false;
    const absl::StatusOr<bool> known = IsGoodQuality(text, {});
    return known.ok() && *known == (std::ranges::count(good, text) > 0);
  });
  if (!usual) findings.source.good = good;
  findings.Note("The quality is in ", Quoted(flag.name), ": a value is missing unless that is ",
                good.size() > 1 ? "one of " : "", QuotedList(good), ".");
}

}  // namespace tidemill
