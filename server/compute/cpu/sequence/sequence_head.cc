#include "compute/cpu/sequence/sequence_head.h"

#include <algorithm>

namespace tidemill::cpu {
namespace {

// So many rows of the table are still in cache when they are transposed.
constexpr size_t kGatheredRows = 256;

}  // namespace

SequenceHead::SequenceHead(const PackedModel& model, SparseTable& table)
    : model_(model),
      network_(model.network()),
      kernels_(model.kernels()),
      table_(table),
      sampled_(network_.loss == Loss::kSampledSoftmax),
      top_(network_.dense.size()),
      values_(top_ + 1),
      slopes_(top_ + 1) {}

void SequenceHead::Begin(size_t sequences, std::span<const int32_t> drawn, bool training) {
  drawn_ = drawn;
  training_ = training;
  for (size_t level = 0; level <= top_; ++level) {
    values_[level].Fit(sequences, SpreadStride(kLineFloats + Width(level) + 1));
    slopes_[level].Fit(sequences, SpreadStride(Width(level)));
  }
  outputs_.Fit(sequences, SpreadStride(static_cast<int>(outputs())));
  if (!sampled_) return;
  const size_t stride = SpreadStride(Width(top_) + 1);
  ReserveFor(sequences, next_);
  next_.resize(sequences);
  next_rows_.Fit(sequences, stride);
  drawn_rows_.Fit(training ? drawn.size() : std::min(drawn.size(), kGatheredRows), stride);
  drawn_columns_.Fit(stride, outputs_.stride);
  GatherDrawn();
  if (!training) return;
  drawn_slopes_.Fit(drawn.size(), stride);
  next_is_last_.assign(outputs(), 0);
  next_is_last_.back() = 1;
}

void SequenceHead::GatherDrawn() {
  for (size_t first = 0; first < drawn_.size(); first += kGatheredRows) {
    const size_t count = std::min(kGatheredRows, drawn_.size() - first);
    const Rows rows = drawn_rows_.From(training_ ? first : 0);
    table_.ReadWeights(drawn_.subspan(first, count), rows);
    kernels_.transpose(rows.first, rows.stride, static_cast<int>(count), Width(top_) + 1, drawn_columns_.first + first,
                       drawn_columns_.stride);
  }
}

PackedMatrix SequenceHead::Plain(const Rows& rows, size_t depth, size_t columns) const {
  return {.depth = static_cast<int>(depth),
          .columns = kernels_.Pad(static_cast<int>(columns)),
          .panel_width = kPanelVectors * kernels_.lanes,
          .row_stride = rows.stride};
}

void SequenceHead::Forward(int begin, int end) {
  const float* const weights = training_ ? model_.weights() : model_.averaged();
  for (size_t level = 0; level <= top_; ++level) {
    for (int i = begin; i < end; ++i) WithBias(level)[i][0] = 1;
    if (level == top_) break;
    const Rows above = Values(level + 1);
    Multiply(kernels_, end - begin, WithBias(level).From(begin), model_.dense(level).forward, weights, Write::kReplace,
             above.From(begin));
    for (int i = begin; i < end; ++i) {
      for (float& value : std::span(above[i], Width(level + 1))) value = std::max(value, 0.0F);  // which keeps NaN
    }
  }
  if (!sampled_) {
    return Multiply(kernels_, end - begin, WithBias(top_).From(begin), model_.head().forward, weights, Write::kReplace,
                    outputs_.From(begin));
  }

  const Rows top = Values(top_);
  const size_t width = Width(top_) + 1;
  for (int i = begin; i < end; ++i) top[i][width - 1] = 1;
  table_.ReadWeights(std::span(next_).subspan(begin, end - begin), next_rows_.From(begin));
  Multiply(kernels_, end - begin, top.From(begin), Plain(drawn_columns_, width, drawn_.size()), drawn_columns_.first,
           Write::kReplace, outputs_.From(begin));
  for (int i = begin; i < end; ++i) {
    outputs_[i][drawn_.size()] = kernels_.dot(top[i], next_rows_[i], width);
    std::fill(outputs_[i] + outputs(), outputs_[i + 1], 0.0F);
  }
}

void SequenceHead::GetOutputs(int sequence, float* to) const {
  if (sampled_) *to++ = outputs_[sequence][drawn_.size()];
  std::copy_n(outputs_[sequence], sampled_ ? drawn_.size() : outputs(), to);
}

float SequenceHead::TakeLoss(int sequence, const float* targets, float weight) {
  return weight * kernels_.loss(sampled_ ? Loss::kCrossEntropy : network_.loss, outputs_[sequence],
                                sampled_ ? next_is_last_.data() : targets, static_cast<int>(outputs()), weight);
}

void SequenceHead::Backward(int begin, int end) {
  const Rows top_slopes = slopes_[top_];
  if (sampled_) {
    std::fill(top_slopes[begin], top_slopes[end], 0.0F);
    Multiply(kernels_, end - begin, outputs_.From(begin), Plain(drawn_rows_, drawn_.size(), Width(top_)),
             drawn_rows_.first, Write::kAdd, top_slopes.From(begin));
    for (int i = begin; i < end; ++i) {
      kernels_.add_scaled(next_rows_[i], outputs_[i][drawn_.size()], Width(top_), top_slopes[i]);
      // The tokens' biases fell on the padding.
      std::fill(top_slopes[i] + Width(top_), top_slopes[i + 1], 0.0F);
    }
  } else {
    Multiply(kernels_, end - begin, outputs_.From(begin), model_.head().backward, model_.transposed(), Write::kReplace,
             top_slopes.From(begin));
  }
  for (size_t level = top_; level > 0; --level) {
    const int width = Width(level);
    for (int i = begin; i < end; ++i) {
      const float* const values = Values(level)[i];
      float* const slopes = slopes_[level][i];
      for (int j = 0; j < width; ++j) slopes[j] *= static_cast<float>(values[j] > 0);
    }
    Multiply(kernels_, end - begin, slopes_[level].From(begin), model_.dense(level - 1).backward, model_.transposed(),
             Write::kReplace, slopes_[level - 1].From(begin));
  }
}

void SequenceHead::WeightGradient(int sequences, Share share, Write write, float* gradient) {
  for (size_t level = 0; level < top_; ++level) {
    MultiplyTransposed(kernels_, sequences, WithBias(level), slopes_[level + 1], share, write,
                       model_.dense(level).forward, gradient);
  }
  if (!sampled_) {
    return MultiplyTransposed(kernels_, sequences, WithBias(top_), outputs_, share, write, model_.head().forward,
                              gradient);
  }
  MultiplyTransposed(kernels_, sequences, outputs_, Values(top_), share, write,
                     Plain(drawn_slopes_, drawn_.size(), Width(top_) + 1), drawn_slopes_.first);
  for (int i = 0; i < sequences; ++i) table_.AddGradient(next_[i], Values(top_)[i], outputs_[i][drawn_.size()], share);
}

void SequenceHead::AddDrawnGradient() {
  for (size_t i = 0; i < drawn_.size(); ++i) table_.AddGradient(drawn_[i], drawn_slopes_[i], 1, {});
}

}  // namespace tidemill::cpu
