#include "app/replay/replay_summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/log.h"
#include "formats/results/skill_text.h"

namespace tidemill {
namespace {

template <typename Counts>
uint64_t Total(const Counts& counts) {
  return std::accumulate(counts.begin(), counts.end(), uint64_t{0});
}

// "7 accepted, 1 late". The first `always` are shown even at zero.
template <typename Counts, typename Names>
std::string Tally(const Counts& counts, const Names& names, size_t always) {
  std::string text;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (i < always || counts[i] > 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", counts[i], names[i]);
  }
  return text;
}

std::string Figure(double value) { return std::isfinite(value) ? fmt::format("{:.4g}", value) : "-"; }
std::string Percent(double share) { return std::isfinite(share) ? fmt::format("{:.1f}%", 100 * share) : "-"; }

const char* ErrorName(const ModelKind& kind) {
  if (!kind.categorical()) return "Squared error";
  return kind.label == LabelForm::kClass ? "Share of wrong classes" : "Surprise";
}

std::string Perplexities(const Scores& scores) {
  return fmt::format("{:.1f}, against {:.1f}", std::exp(scores.loss), std::exp(scores.loss / scores.error_ratio));
}

std::string Verdict(const Schema& schema, const LearnerStats& stats) {
  const double ratio = stats.lifetime.error_ratio;
  if (!std::isfinite(ratio)) {
    return fmt::format("No comparison with the {}: nothing was scored, or it made no error.\n", schema.kind().baseline);
  }
  return fmt::format("{}: {:.3f} times that of the {} ({} of late); below 1 is better.\n", ErrorName(schema.kind()),
                     ratio, schema.kind().baseline,
                     std::isfinite(stats.recent.error_ratio) ? fmt::format("{:.3f}", stats.recent.error_ratio) : "-");
}

// Against the best plain baseline, which is what the user could have had without a model.
std::string SkillVerdict(const Schema& schema, const LearnerStats& stats) {
  if (!schema.kind().forecasts()) return "";
  const Skill &whole = stats.lifetime.skill, &recent = stats.recent.skill;
  if (!std::isfinite(whole.mae_ratio)) {
    return "No comparison with the best plain baseline: nothing was scored, or it made no error.\n";
  }
  std::string text = fmt::format("{} the best plain baseline: the absolute error (MAE) is {}.\n",
                                 whole.mae_ratio < 1 ? "Better than" : "NO BETTER than", MaeRatioText(whole));
  if (std::isfinite(recent.mae_ratio)) text += fmt::format("Of late it is {}.\n", MaeRatioText(recent));
  if (std::isfinite(whole.quantile_loss_ratio)) {
    text += fmt::format(
        "Quantile loss: {:.3f} times the best baseline's ({} of late).\n", whole.quantile_loss_ratio,
        std::isfinite(recent.quantile_loss_ratio) ? fmt::format("{:.3f}", recent.quantile_loss_ratio) : "-");
  }
  return text + SkillTables(schema, stats.lifetime, stats.worst_devices, "  ");
}

std::string ScoreTable(const Schema& schema, const Scores& scores) {
  const bool classes = schema.kind().answer == AnswerForm::kClass;
  const std::vector<std::string>& names = schema.output_columns();
  size_t width = 0;
  for (const std::string& name : names) width = std::max(width, Quoted(name).size());
  const auto line = [&](const std::string& name, const std::string& first, const std::string& second) {
    return fmt::format("  {:<{}}  {:>10}  {:>10}\n", name, width, first, second);
  };
  std::string rows;
  for (size_t i = 0; i < scores.columns.size() && !classes; ++i) {
    rows += line(Quoted(names[i]), Figure(scores.columns[i].rmse), Figure(scores.columns[i].baseline_rmse));
  }
  for (size_t i = 0; i < scores.classes.size(); ++i) {
    rows += line(Quoted(names[i]), Percent(scores.classes[i].precision), Percent(scores.classes[i].recall));
  }
  if (rows.empty()) return "";
  return (classes ? line("", "precision", "recall") : line("", "RMSE", schema.kind().baseline)) + rows;
}

}  // namespace

void ResultTally::Add(const Result& result, double label) {
  ++rows_;
  if (result.outcome != Outcome::kAccepted) return;
  ++accepted_;
  if (!std::isfinite(result.loss)) return;
  losses_ += result.loss;
  scored_ += 1;
  if (result.predicted_class < 0 || std::isnan(label)) return;
  right_ += result.predicted_class == label ? 1 : 0;
  classified_ += 1;
}

std::string EpochLine(const Schema& schema, int epoch, int epochs, const ResultTally& tally, const Scores& recent,
                      Nanos elapsed) {
  std::string line = fmt::format("Epoch {} of {}: {} rows in {:.1f} s, {} accepted", epoch + 1, epochs, tally.rows(),
                                 ToSeconds(elapsed), tally.accepted());
  if (tally.accepted() == 0) return line + ".\n";
  const bool own = std::isfinite(tally.loss());
  const double loss = own ? tally.loss() : recent.loss, accuracy = own ? tally.accuracy() : recent.accuracy;
  line += fmt::format(", {}loss {}", own ? "" : "of late ", Figure(loss));
  if (std::isfinite(accuracy)) line += ", accuracy " + Percent(accuracy);
  if (schema.kind().answer == AnswerForm::kNextTokens && own)
    line += fmt::format(", perplexity {:.1f}", std::exp(loss));
  return line + (epoch > 0 ? ", on samples already learnt.\n" : ".\n");
}

std::string ProgressLine(const Schema& schema, const LearnerStats& stats, double done) {
  std::string line = fmt::format("{} rows", Total(stats.samples));
  if (std::isfinite(done)) line += fmt::format(", {:.0f}%", 100 * done);
  if (std::isfinite(stats.recent.skill.mae_ratio)) {
    line += ", MAE " + MaeRatioText(stats.recent.skill);
  } else if (std::isfinite(stats.recent.error_ratio)) {
    line += fmt::format(", error {:.3f} times the {}'s", stats.recent.error_ratio, schema.kind().baseline);
  }
  return line;
}

std::string Summary(const Schema& schema, const LearnerStats& stats, Nanos elapsed) {
  const Scores& scores = stats.lifetime;
  std::string text = SkillVerdict(schema, stats);
  text += fmt::format("Rows: {} in {:.1f} s on {}: {}.\n", Total(stats.samples), ToSeconds(elapsed), stats.backend,
                      Tally(stats.samples, kOutcomeNames, 1));
  text += fmt::format("Devices: {}. Missing values: {}. Training steps: {}.\n", stats.devices, stats.missing_values,
                      stats.steps);
  if (Total(stats.labels) > 0) text += fmt::format("Labels: {}.\n", Tally(stats.labels, kLabelOutcomeNames, 3));
  if (stats.corrected_samples > 0)
    text += fmt::format("Rows whose labels were corrected: {}.\n", stats.corrected_samples);
  if (stats.waiting_overflow > 0) {
    text += fmt::format("OUT OF ROOM: {} rows were let go before their labels were due. Raise max_waiting.\n",
                        stats.waiting_overflow);
  }
  text += Verdict(schema, stats);
  if (std::isfinite(scores.accuracy)) {
    text += fmt::format("Accuracy: {}, against {} for the commonest class.\n", Percent(scores.accuracy),
                        Percent(scores.baseline_accuracy));
  }
  if (schema.kind().answer == AnswerForm::kNextTokens && std::isfinite(scores.loss + scores.error_ratio)) {
    text += fmt::format("Perplexity: {} for the unigram model (of late {}). Alerts: {}.\n", Perplexities(scores),
                        Perplexities(stats.recent), stats.alerts);
  }
  if (std::isfinite(scores.loss)) text += ScoreTable(schema, scores);
  std::vector<std::string> parts;
  for (size_t part = 0; part < kParts; ++part) {
    const auto [error_ratio, weight] = stats.parts[part];
    if (!std::isfinite(error_ratio + weight)) continue;
    parts.push_back(fmt::format("{} error {:.3f} with weight {:.2f}", kForecastParts[part].title, error_ratio, weight));
  }
  if (parts.size() > 1) text += fmt::format("Blend, of late: {}.\n", fmt::join(parts, ", "));
  if (const std::string seasons = SeasonsText(stats); !seasons.empty()) text += "Seasons: " + seasons + ".\n";
  if (std::isfinite(scores.coverage)) {
    text += fmt::format("Within their intervals: {}. Alerts: {}.\n", Percent(scores.coverage), stats.alerts);
  }
  if (stats.drifts + stats.divergences + stats.steps_skipped > 0) {
    text += fmt::format("Drifts: {}. Returns to good weights: {}. Steps skipped as not finite: {}.\n", stats.drifts,
                        stats.divergences, stats.steps_skipped);
  }
  return text;
}

}  // namespace tidemill
