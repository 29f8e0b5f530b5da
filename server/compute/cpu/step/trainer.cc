#include "compute/cpu/step/trainer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace tidemill::cpu {
namespace {

// A larger group reads the recurrent weights less often; a smaller one keeps more of its activations in cache.
constexpr int kMostInGroup = 24;
constexpr int kLeastInGroup = 3;

// A small network is as fast in small groups as in large ones. A group must still fill a tile of a product, and have
// enough steps to be worth a gradient of its own.
constexpr int kWindowsInSmallGroup = 4, kStepsInSmallGroup = 128;

// A thread with no group of its own only fetches the others' activations for its columns, which takes this much to pay.
constexpr Nanos kWorkWithoutGroup = 200'000;

}  // namespace

Trainer::Trainer(const BackendOptions& options, PackedModel& model, const SlotStore& slots, ThreadTeam& team)
    : options_(options),
      model_(model),
      slots_(slots),
      team_(team),
      small_(model.small()),
      most_in_group_(small_ ? std::clamp(kStepsInSmallGroup / options.window, kWindowsInSmallGroup, kMostInGroup)
                            : kMostInGroup),
      gradient_(model.size()),
      squares_(model.strips()),
      token_places_(options.network.vocabulary, -1) {
  const Network& network = options.network;
  const size_t uses = static_cast<size_t>(options.max_windows) * options.window * network.tokens;
  tokens_.reserve(std::min<size_t>(uses, network.vocabulary));
  embedding_gradient_.reserve(tokens_.capacity() * network.embedding);
}

int Trainer::GroupCount(int windows) const {
  const int groups = (windows + most_in_group_ - 1) / most_in_group_;
  // An even number keeps two threads busy to the end.
  return groups > 1 || (!small_ && windows >= 2 * kLeastInGroup) ? groups + groups % 2 : groups;
}

void Trainer::Train(const StepPlan& plan, float* window_outputs, StepOutput& output) {
  const int windows = static_cast<int>(plan.windows.size());
  const int groups = GroupCount(windows);
  const Nanos work = TimeOfFlops(3 * options_.network.step_flops() * options_.window * windows);
  const Nanos by_columns = std::min<Nanos>(work / kWorkWithoutGroup, model_.recurrent(0).forward.panels());
  const int threads =
      std::min(team_.ThreadsFor(work), small_ ? groups : std::max(groups, static_cast<int>(by_columns)));
  while (std::ssize(groups_) < std::min(threads, groups)) {
    const int most = std::min(most_in_group_, options_.max_windows);
    groups_.emplace_back(SequenceBatch(model_, most, most * options_.window, /*training=*/true), 0.0,
                         AlignedFloats(small_ ? model_.size() : 0),
                         AlignedFloats(small_ ? model_.transposed_size() : 0));
  }
  for (const int32_t token : tokens_) token_places_[token] = -1;
  tokens_.clear();
  embedding_gradient_.clear();

  double loss = 0;
  for (int first = 0; first < groups; first += threads) {
    RunGroups(plan, {first, groups}, threads, window_outputs);
    for (int i = 0; i < std::min(threads, groups - first); ++i) {
      loss += groups_[i].loss;
      if (options_.network.tokens > 0) AddEmbeddingGradient(plan, groups_[i].batch);
    }
  }

  const size_t width = options_.network.embedding;
  double squares = std::accumulate(squares_.begin(), squares_.end(), 0.0);
  for (size_t i = 0; i < tokens_.size(); ++i) {
    squares += model_.kernels().sum_of_squares(&embedding_gradient_[i * width], width);
  }
  if (!Conclude(loss, squares, output)) return;

  const UpdateRule rule =
      model_.BeginUpdate(options_.optimizer, plan.learning_rate, plan.averaging, std::sqrt(squares));
  team_.Run(threads, true, [&](int thread) {
    const Share share{thread, threads};
    model_.UpdateDense(rule, gradient_.at(0), share);
    const int tokens = static_cast<int>(tokens_.size());
    for (int i = share.Begin(tokens); i < share.End(tokens); ++i) {
      model_.UpdateEmbedding(rule, tokens_[i], &embedding_gradient_[i * width]);
    }
  });
}

void Trainer::RunGroups(const StepPlan& plan, Share first, int threads, float* window_outputs) {
  const int count = std::min(threads, first.count - first.index);
  const bool last = first.index + count == first.count;
  float* const sum = gradient_.at(0);
  team_.Run(count, true, [&](int i) {
    Group& group = groups_[i];
    RunForward(plan, {first.index + i, first.count}, group, window_outputs);
    if (small_) return RunBackwardAlone({i, count}, first.index == 0);
    group.batch.Backward(model_.transposed());
  });
  if (!small_) {
    team_.Run(threads, true, [&](int thread) {
      for (int i = 0; i < count; ++i) {
        groups_[i].batch.WeightGradient({thread, threads}, first.index + i == 0 ? Write::kReplace : Write::kAdd, sum);
      }
    });
    if (!last) return;
  }
  const Kernels& kernels = model_.kernels();
  team_.Run(threads, true, [&](int thread) {
    model_.ForEachStrip({thread, threads}, [&](const Strip& strip) {
      for (int i = first.index == 0 ? 1 : 0; small_ && i < count; ++i) {
        kernels.add_scaled(groups_[i].gradient.at(strip.start), 1, strip.size, sum + strip.start);
      }
      if (last) squares_[strip.index] = kernels.sum_of_squares(sum + strip.start, strip.size);
    });
  });
}

void Trainer::RunBackwardAlone(Share group, bool first_round) {
  const int panels = model_.recurrent(0).forward.panels();
  Group& own = groups_[group.index];
  own.panels.Announce();
  if (first_round) model_.TransposeInto(own.transposed.at(0));
  own.batch.Backward(own.transposed.at(0));
  own.panels.Open(panels);
  for (const int owner : {group.index, group.index ^ 1}) {
    if (owner == group.count) break;
    Group& source = groups_[owner];
    AlignedFloats& gradient = first_round && owner == 0 ? gradient_ : source.gradient;
    source.panels.AwaitOpening();
    while (const std::optional<int> panel = source.panels.Take()) {
      // The last that an owner comes to are those that its neighbour will sum.
      source.batch.WeightGradient({owner % 2 == 0 ? panels - 1 - *panel : *panel, panels}, Write::kReplace,
                                  gradient.at(0));
    }
  }
}

void Trainer::RunForward(const StepPlan& plan, Share windows, Group& group, float* window_outputs) {
  const Network& network = options_.network;
  SequenceBatch& batch = group.batch;
  std::array<Sequence, kMostInGroup> members;
  int count = 0;
  const int total = static_cast<int>(plan.windows.size());
  for (int id = windows.Begin(total); id < windows.End(total); ++id) {
    members[count++] = {id, plan.windows[id].length};
    slots_.Prefetch(plan.windows[id].start);
  }
  batch.Begin(std::span(members).first(count));
  for (int i = 0; i < count; ++i) {
    const Sequence window = batch.sequences()[i];
    size_t at = static_cast<size_t>(window.id) * options_.window;
    for (int step = 0; step < window.length; ++step, ++at) {
      batch.SetInput(batch.Row(i, step), plan.window_features.data() + at * network.features,
                     plan.window_tokens.data() + at * network.tokens);
    }
    batch.SetStart(i, slots_.Read(plan.windows[window.id].start));
  }

  batch.Forward(model_.weights());

  double loss = 0;
  const size_t window_size = static_cast<size_t>(options_.window) * network.outputs;
  for (int i = 0; i < count; ++i) {
    const Sequence window = batch.sequences()[i];
    const float weight = plan.windows[window.id].weight;
    size_t at = window.id * window_size;
    for (int step = 0; step < window.length; ++step, at += network.outputs) {
      float* const outputs = batch.Outputs(batch.Row(i, step));
      if (window_outputs != nullptr) std::copy_n(outputs, network.outputs, window_outputs + at);
      loss += weight * model_.kernels().loss(network.loss, outputs, &plan.window_targets[at], network.outputs, weight);
    }
    if (window_outputs != nullptr) std::fill(window_outputs + at, window_outputs + (window.id + 1) * window_size, 0.0F);
  }
  group.loss = loss;
}

void Trainer::AddEmbeddingGradient(const StepPlan& plan, const SequenceBatch& batch) {
  const Network& network = options_.network;
  const size_t width = network.embedding;
  for (int i = 0; i < batch.sequences().size(); ++i) {
    const Sequence window = batch.sequences()[i];
    const int32_t* token = &plan.window_tokens[static_cast<size_t>(window.id) * options_.window * network.tokens];
    for (int step = 0; step < window.length; ++step) {
      const float* slopes = batch.EmbeddingGradient(batch.Row(i, step));
      for (int k = 0; k < network.tokens; ++k, ++token, slopes += width) {
        int32_t& place = token_places_[*token];
        if (place < 0) {
          place = static_cast<int32_t>(tokens_.size());
          tokens_.push_back(*token);
          embedding_gradient_.resize(tokens_.size() * width);
        }
        float* const sums = &embedding_gradient_[place * width];
        for (size_t column = 0; column < width; ++column) sums[column] += slopes[column];
      }
    }
  }
}

}  // namespace tidemill::cpu
