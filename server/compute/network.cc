#include "compute/network.h"

#include <cstdint>

#include "base/range.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr int64_t kMostTableFloats = 1 << 28;

absl::Status CheckHead(const Network& network) {
  const bool sampled = network.loss == Loss::kSampledSoftmax;
  if (!network.sequences() &&
      (network.bidirectional || !network.dense.empty() || sampled || network.loss == Loss::kLogistic)) {
    return absl::InvalidArgumentError("only a network for whole sequences can have these layers or this loss");
  }
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of dense layers", network.dense.size(), 0, kMaxLayers));
  for (const int width : network.dense) {
    TIDEMILL_RETURN_IF_ERROR(CheckRange("a dense layer's width", width, 1, kMaxDenseWidth));
  }
  if (!sampled) return CheckRange("the number of outputs", network.outputs, 1, 65536);
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of outputs", network.outputs, 0, 0));
  return CheckRange("vocabulary times the width of the last layer", int64_t{network.vocabulary} * network.top_size(), 1,
                    kMostTableFloats);
}

}  // namespace

absl::Status Check(const Network& network) {
  TIDEMILL_RETURN_IF_ERROR(CheckRange("hidden", network.hidden, 1, kMaxHidden));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("layers", network.layers, 1, kMaxLayers));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of features", network.features, network.tokens == 0 ? 1 : 0, 16384));
  TIDEMILL_RETURN_IF_ERROR(CheckHead(network));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("the number of categories", network.tokens, 0, network.sequences() ? 65 : 64));
  if (network.tokens == 0) return absl::OkStatus();
  TIDEMILL_RETURN_IF_ERROR(CheckRange("vocabulary", network.vocabulary, 1, kMaxVocabulary));
  TIDEMILL_RETURN_IF_ERROR(CheckRange("embedding", network.embedding, 1, kMaxEmbedding));
  return CheckRange("vocabulary times embedding", int64_t{network.vocabulary} * network.embedding, 1, kMostTableFloats);
}

}  // namespace tidemill
