#include "learn/state/stored_weights.h"

#include <algorithm>

#include "learn/features/input_encoder.h"
#include "learn/state/step_list.h"

namespace tidemill {
namespace {

void TransferDense(Archive& archive, const Renamings& names, const LearnerOptions& options, std::span<float> dense) {
  const Schema& schema = options.schema;
  if (schema.kind().sequence_network()) return archive.Each(dense);
  if (archive.reading()) std::ranges::fill(dense, 0.0F);
  const Network network = BackendOptionsFor(options).network;
  const Layout layout(network);
  const Tensor& first = layout.layers[0].weight_ih;
  const size_t of_inputs = InputEncoder::kFeaturesPerInput * schema.inputs.size();
  for (int gate = 0; gate < first.rows; ++gate) {
    const std::span<float> row = dense.subspan(first.offset + gate * first.columns, first.columns);
    names.inputs.Transfer(archive, row, InputEncoder::kFeaturesPerInput);
    archive.Each(row.first(network.features).subspan(of_inputs));
    names.categories.Transfer(archive, row.subspan(network.features), options.network.embedding);
  }
  archive.Each(dense.first(layout.head_weight.offset).subspan(first.offset + first.size()));
  for (const Tensor& head : {layout.head_weight, layout.head_bias}) {
    const std::span<float> rows = dense.subspan(head.offset, head.size());
    if (schema.kind().forecasts()) {
      StepList::OfSteps(names).Wide(head.columns).Transfer(archive, names.targets, rows);
    } else {
      archive.Each(rows);
    }
  }
}

}  // namespace

void TransferWeights(Archive& archive, const Renamings& names, const LearnerOptions& options, TrainingState& state) {
  const size_t table = static_cast<size_t>(options.network.vocabulary) * options.network.embedding;
  for (Parameters* parameters : {&state.weights, &state.first_moment, &state.second_moment}) {
    TransferDense(archive, names, options, parameters->dense);
    names.tables.Transfer(archive, parameters->embedding, table);
  }
  TransferDense(archive, names, options, state.averaged);
  archive.Within(state.updates, 0, INT64_MAX / 2);
}

}  // namespace tidemill
