#include "learn/state/weights_in_out.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/log.h"
#include "base/status.h"
#include "learn/tasks/label/word_blend.h"
#include "learn/tasks/next_token/token_prior.h"

namespace tidemill {
namespace {

using Shape = std::vector<int64_t>;

constexpr int32_t kRowsAtOnce = 1024;
constexpr float kImpossible = -1e4F;  // the bias of a row that no word has yet

Shape ShapeOf(const Tensor& tensor) {
  return tensor.name.find("bias") == std::string::npos ? Shape{tensor.rows, tensor.columns} : Shape{tensor.rows};
}

// Gives `each` the first `count` rows of a table with their weights, which are then written back if `writing`.
template <typename Each>
absl::Status ForEachRow(StepRunner& runner, Table table, int32_t count, bool writing, Each each) {
  const size_t width = runner.shape().network.table_width(table);
  std::vector<int32_t> rows;
  std::vector<float> values;
  for (int32_t first = 0; first < count; first += kRowsAtOnce) {
    rows.resize(std::min(kRowsAtOnce, count - first));
    std::iota(rows.begin(), rows.end(), first);
    values.assign(3 * width * rows.size(), 0);
    if (!writing) TIDEMILL_RETURN_IF_ERROR(runner.ReadRows(table, rows, values));
    for (size_t i = 0; i < rows.size(); ++i) each(rows[i], std::span(values).subspan(3 * width * i, width));
    if (writing) TIDEMILL_RETURN_IF_ERROR(runner.WriteRows(table, rows, values));
  }
  return absl::OkStatus();
}

void AddScales(const std::string& prefix, std::span<const Scale> scales, const Shape& shape, bool steps,
               NamedWeights& out) {
  for (const auto& [name, member] :
       {std::pair{".mean", &Scale::mean}, {".spread", &Scale::spread}, {".step", &Scale::step}}) {
    if (scales.empty() || (member == &Scale::step && !steps)) continue;
    Array<double>& array = out.scales[prefix + name] = {shape};
    for (const Scale& scale : scales) array.values.push_back(scale.*member);
  }
}

}  // namespace

// Hands out what was given, checked, and notes what was not asked for.
class WeightsInOut::Given {
 public:
  explicit Given(const NamedWeights& weights) : weights_(weights) {}

  // With `table`, it may have fewer rows.
  absl::StatusOr<std::span<const float>> Weights(const std::string& name, const Shape& shape, bool table = false) {
    if (weights_.tensors.contains(name)) return Checked(name, weights_.tensors.at(name), shape, table);
    return absl::InvalidArgumentError(
        absl::StrCat("there is no tensor ", name, "; this model needs it as ", Shown(shape)));
  }

  // `usual` for each, if it was not given.
  absl::StatusOr<std::vector<double>> Scales(const std::string& name, int64_t size, double usual, double least) {
    if (!weights_.scales.contains(name)) return std::vector<double>(size, usual);
    TIDEMILL_ASSIGN_OR_RETURN(const std::span<const double> values,
                              Checked(name, weights_.scales.at(name), {size}, false));
    if (std::ranges::any_of(values, [&](double value) { return value < least || value > kLargestValue; })) {
      return absl::InvalidArgumentError(absl::StrCat(name, " has a value outside ", least, " to ", kLargestValue));
    }
    return std::vector<double>(values.begin(), values.end());
  }

  absl::StatusOr<std::vector<Scale>> Scales(const std::string& prefix, int64_t size) {
    TIDEMILL_ASSIGN_OR_RETURN(const auto means, Scales(prefix + ".mean", size, 0, -kLargestValue));
    TIDEMILL_ASSIGN_OR_RETURN(const auto spreads, Scales(prefix + ".spread", size, 1, 0));
    TIDEMILL_ASSIGN_OR_RETURN(const auto steps, Scales(prefix + ".step", size, 1, 0));
    std::vector<Scale> scales(size);
    for (int64_t i = 0; i < size; ++i) scales[i] = {means[i], spreads[i], steps[i]};
    return scales;
  }

  absl::Status CheckAllUsed() const {
    const auto unused = [](const std::string& name) {
      return absl::InvalidArgumentError(absl::StrCat("this model has no use for the tensor ", Quoted(name)));
    };
    for (const auto& [name, array] : weights_.tensors) {
      if (!used_.contains(name)) return unused(name);
    }
    for (const auto& [name, array] : weights_.scales) {
      if (!used_.contains(name) && !name.starts_with("device.")) return unused(name);
    }
    return absl::OkStatus();
  }

 private:
  static std::string Shown(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

  template <typename T>
  absl::StatusOr<std::span<const T>> Checked(const std::string& name, const Array<T>& array, Shape shape, bool table) {
    used_.insert(name);
    const std::string wanted = Shown(shape);
    if (table && !array.shape.empty()) shape[0] = std::clamp<int64_t>(array.shape[0], 1, shape[0]);
    if (array.shape != shape ||
        std::ssize(array.values) != std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies())) {
      return absl::InvalidArgumentError(absl::StrCat(name, " is ", Shown(array.shape), "; this model needs ", wanted));
    }
    if (std::ranges::all_of(array.values, [](T value) { return std::isfinite(value); })) return std::span(array.values);
    return absl::InvalidArgumentError(absl::StrCat(name, " has a value that is not finite"));
  }

  const NamedWeights& weights_;
  std::set<std::string> used_;
};

void WeightsInOut::ExportScales(NamedWeights& out) {
  const std::vector<Scale> labels = task_.LabelScales();
  AddScales("label", labels, {std::ssize(labels)}, false, out);
  const int64_t inputs = std::ssize(options_.schema.inputs);
  if (inputs == 0) return;
  std::vector<Scale> scales;
  if (options_.schema.sequence) {
    const SequenceScale& scale = sequences_.scale();
    for (int64_t i = 0; i < inputs; ++i) scales.push_back({scale.means()[i], scale.spreads()[i]});
    AddScales("input", scales, {inputs}, false, out);
    out.scales["input.clip"] = {{1}, {scale.clip()}};
  } else if (ScalingOf(options_) == Scaling::kDevice) {
    for (size_t place = 0; place < devices_.size(); ++place) {
      out.devices.push_back(devices_[place].latest.device);
      const InputStates& inputs = devices_[place].inputs;
      for (size_t input = 0; input < inputs.size(); ++input) scales.push_back(inputs.scale(input));
    }
    AddScales("device", scales, {std::ssize(out.devices), inputs}, true, out);
  } else {
    for (int64_t i = 0; i < inputs; ++i) scales.push_back(encoder_.SharedScale(i));
    AddScales("input", scales, {inputs}, true, out);
  }
}

absl::Status WeightsInOut::ExportOutputTable(NamedWeights& out) {
  const Network& network = runner_.shape().network;
  const TokenPrior& prior = *task_.token_prior();
  Array<float>& weight = out.tensors["head.weight"] = {{network.vocabulary, network.top_size()}};
  Array<float>& bias = out.tensors["head.bias"] = {{network.vocabulary}};
  Array<double>& counts = out.scales["token.counts"] = {{network.vocabulary}};
  weight.values.reserve(size_t{1} * network.vocabulary * network.top_size());
  return ForEachRow(runner_, Table::kOutput, network.vocabulary, false, [&](int32_t row, std::span<float> values) {
    weight.values.insert(weight.values.end(), values.begin(), values.end() - 1);
    bias.values.push_back(row < prior.rows() ? values.back() + static_cast<float>(std::log(prior.Share(row)))
                                             : kImpossible);
    counts.values.push_back(prior.count(row));
  });
}

absl::Status WeightsInOut::ImportScales(Given& given, bool has_input_scale) {
  const Schema& schema = options_.schema;
  if (schema.kind().label == LabelForm::kNumbers) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::vector<Scale> labels, given.Scales("label", std::ssize(schema.labels)));
    task_.PinLabelScales(labels);
  }
  const int64_t inputs = std::ssize(schema.inputs);
  const Scaling scaling = ScalingOf(options_);
  if (inputs == 0 || scaling == Scaling::kDevice) return absl::OkStatus();
  TIDEMILL_ASSIGN_OR_RETURN(const std::vector<Scale> scales, given.Scales("input", inputs));
  if (schema.sequence) {
    TIDEMILL_ASSIGN_OR_RETURN(const auto clip, given.Scales("input.clip", 1, kLargestValue, 0));
    sequences_.scale().Pin(scales, clip[0]);
  } else if (scaling == Scaling::kFleet && has_input_scale) {
    for (int64_t i = 0; i < inputs; ++i) encoder_.PinScale(i, scales[i]);
  } else if (std::ranges::any_of(scales, [](const Scale& each) { return each.mean != 0 || each.spread != 1; })) {
    return absl::InvalidArgumentError(R"(the inputs come with a scale, which needs scaling = "fleet")");
  }
  return absl::OkStatus();
}

absl::Status WeightsInOut::ImportOutputTable(Given& given, bool has_counts) {
  const Network& network = runner_.shape().network;
  const int64_t width = network.top_size();
  TIDEMILL_ASSIGN_OR_RETURN(const auto weight, given.Weights("head.weight", {network.vocabulary, width}, true));
  const int64_t rows = std::ssize(weight) / width;
  TIDEMILL_ASSIGN_OR_RETURN(const auto bias, given.Weights("head.bias", {rows}));
  TIDEMILL_ASSIGN_OR_RETURN(std::vector<double> counts, given.Scales("token.counts", rows, 0, 0));
  // Rows past the words that were given are left for new ones.
  auto used = static_cast<int32_t>(std::min<int64_t>(rows, sequences_.rows()));
  while (used > 1 && bias[used - 1] <= kImpossible) --used;
  counts.resize(used);
  if (!has_counts) {
    // The biases tell of how common tokens are. A prior that started flat would learn that a second time.
    std::ranges::copy(bias.first(used), counts.begin());
    Softmax(counts);
    for (double& count : counts) count *= TokenPrior::kRemembered;
  }
  std::vector<int32_t> seen;
  for (int32_t row = 0; row < used; ++row) {
    const bool trained =
        std::ranges::any_of(weight.subspan(row * width, width), [](float value) { return value != 0; });
    if (!has_counts || counts[row] > 0 || trained) seen.push_back(row);
  }
  task_.AssignTokenPrior(seen, counts);
  const TokenPrior& prior = *task_.token_prior();
  return ForEachRow(runner_, Table::kOutput, used, true, [&](int32_t row, std::span<float> values) {
    if (!prior.has_seen(row)) return;
    std::ranges::copy(weight.subspan(row * width, width), values.begin());
    values.back() = bias[row] - static_cast<float>(std::log(prior.Share(row)));
  });
}

absl::StatusOr<NamedWeights> WeightsInOut::Export() {
  const Network& network = runner_.shape().network;
  TrainingState state;
  TIDEMILL_RETURN_IF_ERROR(runner_.ReadState(state));
  NamedWeights out;
  for (const Tensor& tensor : Layout(network).Tensors()) {
    const auto first = state.averaged.begin() + tensor.offset;
    out.tensors[tensor.name] = {ShapeOf(tensor), {first, first + tensor.size()}};
  }
  ExportScales(out);
  if (network.tokens == 0) return out;

  Array<float>& table =
      out.tensors["embedding.weight"] = {{network.vocabulary, network.embedding}, std::move(state.weights.embedding)};
  if (!network.sequences()) return out;
  table.values.reserve(size_t{1} * network.vocabulary * network.embedding);
  TIDEMILL_RETURN_IF_ERROR(ForEachRow(
      runner_, Table::kEmbedding, network.vocabulary, false,
      [&](int32_t, std::span<float> row) { table.values.insert(table.values.end(), row.begin(), row.end()); }));
  for (int32_t row = 0; sequences_.has_words() && row < sequences_.rows(); ++row) {
    out.words.push_back(sequences_.vocabulary().word(row));
  }
  if (network.loss == Loss::kSampledSoftmax) TIDEMILL_RETURN_IF_ERROR(ExportOutputTable(out));
  return out;
}

absl::Status WeightsInOut::Import(const NamedWeights& weights) {
  const Network& network = runner_.shape().network;
  Given given(weights);
  TrainingState state;
  TIDEMILL_RETURN_IF_ERROR(runner_.ReadState(state));
  for (const Tensor& tensor : Layout(network).Tensors()) {
    TIDEMILL_ASSIGN_OR_RETURN(const auto values, given.Weights(tensor.name, ShapeOf(tensor)));
    std::ranges::copy(values, state.weights.dense.begin() + tensor.offset);
  }
  state.averaged = state.weights.dense;
  TIDEMILL_RETURN_IF_ERROR(ImportScales(given, weights.scales.contains("input.mean")));

  if (network.tokens > 0) {
    const int64_t width = network.embedding;
    TIDEMILL_ASSIGN_OR_RETURN(const auto table, given.Weights("embedding.weight", {network.vocabulary, width}, true));
    const auto rows = static_cast<int32_t>(std::ssize(table) / width);
    if (sequences_.has_words() &&
        (weights.words.empty() || std::ssize(weights.words) > rows || !sequences_.vocabulary().Assign(weights.words))) {
      return absl::InvalidArgumentError(
          "this model reads words, so it needs those of the embedding's rows, each once; for ids, set `tokens`");
    }
    if (!network.sequences()) std::ranges::copy(table, state.weights.embedding.begin());
    const int32_t written = !network.sequences() ? 0 : std::min(rows, sequences_.rows());
    TIDEMILL_RETURN_IF_ERROR(
        ForEachRow(runner_, Table::kEmbedding, written, true, [&](int32_t row, std::span<float> values) {
          std::ranges::copy(table.subspan(row * width, width), values.begin());
        }));
  }
  if (network.loss == Loss::kSampledSoftmax)
    TIDEMILL_RETURN_IF_ERROR(ImportOutputTable(given, weights.scales.contains("token.counts")));
  TIDEMILL_RETURN_IF_ERROR(given.CheckAllUsed());
  return runner_.WriteState(state, /*trusted=*/true);
}

absl::Status WeightsInOut::Reweigh(std::span<const float> given, float (*combine)(float, float)) {
  TIDEMILL_RETURN_IF_ERROR(runner_.ReadState(state_));
  if (given.size() != state_.averaged.size() ||
      !std::ranges::all_of(given, [](float value) { return std::isfinite(value); })) {
    return absl::InvalidArgumentError(
        absl::StrCat("shared weights must be ", state_.averaged.size(), " finite numbers"));
  }
  for (std::vector<float>* own : {&state_.weights.dense, &state_.averaged}) {
    std::ranges::transform(*own, given, own->begin(), combine);
  }
  return runner_.WriteState(state_, /*trusted=*/false);
}

absl::Status WeightsInOut::ReadWeights(std::vector<float>& weights) {
  TIDEMILL_RETURN_IF_ERROR(runner_.ReadState(state_));
  weights = state_.averaged;
  return absl::OkStatus();
}

absl::Status WeightsInOut::AddToWeights(std::span<const float> change) {
  return Reweigh(change, [](float own, float given) { return own + given; });
}

absl::Status WeightsInOut::SetWeights(std::span<const float> weights) {
  return Reweigh(weights, [](float /*own*/, float given) { return given; });
}

}  // namespace tidemill
