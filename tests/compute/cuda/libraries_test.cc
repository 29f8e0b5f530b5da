// What NVIDIA's real libraries can confirm without a card.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "compute/cuda/libraries/lt_descriptors.h"
#include "compute/cuda/step/cudnn_descriptors.h"
#include "compute/cuda_module.h"

namespace tidemill::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Network kNetworks[] = {{.features = 1, .hidden = 1},
                             {.features = 3, .tokens = 2, .embedding = 5, .hidden = 17, .layers = 3},
                             {.features = 16384, .tokens = 64, .embedding = 1024, .hidden = 2048, .layers = 8}};

class RealCudnn : public testing::Test {
  void SetUp() override { ASSERT_EQ(LoadCudnn(), absl::OkStatus()); }
};

TEST_F(RealCudnn, TakesOurLstmInFullPrecisionUnlessAskedOtherwise) {
  Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> dropout;
  ASSERT_EQ(cudnnCreateDropoutDescriptor(dropout.out()), CUDNN_STATUS_SUCCESS);
  for (const Network& network : kNetworks) {
    const bool persistent = network.hidden <= kMostPersistentForward, coarse = network.layers == 3;
    const LstmDescriptor lstm =
        DescribeLstm(network, coarse ? Precision::kTf32 : Precision::kFp32, persistent, dropout.get()).value();
    cudnnRNNAlgo_t algorithm;
    cudnnRNNMode_t cell;
    cudnnRNNBiasMode_t bias;
    cudnnDirectionMode_t direction;
    cudnnRNNInputMode_t input;
    cudnnDataType_t data, precision;
    cudnnMathType_t math;
    int32_t sizes[4];
    cudnnDropoutDescriptor_t its_dropout;
    uint32_t flags;
    ASSERT_EQ(cudnnGetRNNDescriptor_v8(lstm.get(), &algorithm, &cell, &bias, &direction, &input, &data, &precision,
                                       &math, &sizes[0], &sizes[1], &sizes[2], &sizes[3], &its_dropout, &flags),
              CUDNN_STATUS_SUCCESS);
    EXPECT_THAT(sizes, ElementsAre(network.input_size(0), network.hidden, network.hidden, network.layers));
    EXPECT_EQ(std::tuple(cell, bias, direction, input),
              std::tuple(CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT));
    EXPECT_EQ(std::tuple(data, precision, math),
              std::tuple(CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, coarse ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));
    EXPECT_EQ(algorithm, persistent ? CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H : CUDNN_RNN_ALGO_STANDARD);
    EXPECT_EQ(flags, CUDNN_RNN_PADDED_IO_ENABLED);  // which the unpacked layout requires
  }
}

void ExpectSequences(const SequenceDescriptor& sequences, int steps, int windows, int width) {
  cudnnDataType_t data;
  cudnnRNNDataLayout_t layout;
  int sizes[3];
  std::vector<int> lengths(windows);
  float padding;
  ASSERT_EQ(cudnnGetRNNDataDescriptor(sequences.get(), &data, &layout, &sizes[0], &sizes[1], &sizes[2], windows,
                                      lengths.data(), &padding),
            CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(layout, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED);
  EXPECT_THAT(sizes, ElementsAre(steps, windows, width));
  EXPECT_THAT(lengths, testing::Each(steps));
}

TEST_F(RealCudnn, TakesOurBatches) {
  for (const Network& network : kNetworks) {
    for (const auto& [steps, windows] : {std::pair{1, 1}, {7, 3}, {2, 1024}}) {
      const BatchDescriptors batch = DescribeBatch(network, steps, windows).value();
      ExpectSequences(batch.inputs, steps, windows, network.input_size(0));
      ExpectSequences(batch.outputs, steps, windows, network.hidden);
      size_t bytes = 0;
      ASSERT_EQ(cudnnGetTensorSizeInBytes(batch.states.get(), &bytes), CUDNN_STATUS_SUCCESS);
      EXPECT_EQ(bytes, sizeof(float) * network.layers * windows * network.hidden);
    }
  }
}

// The tests above mean something only if it does look at what it is given.
TEST_F(RealCudnn, RefusesNonsense) {
  EXPECT_THAT(Message(DescribeLstm({.features = 1, .hidden = 0}, Precision::kFp32, false, nullptr).status()),
              HasSubstr("cudnnSetRNNDescriptor_v8 failed: CUDNN_STATUS_BAD_PARAM"));
  EXPECT_THAT(Message(DescribeBatch(kNetworks[0], 0, 1).status()), HasSubstr("cudnnSetRNNDataDescriptor failed"));
}

// It refuses an attribute of the wrong size.
TEST(RealCublasLt, TakesOurProductsInEachPrecision) {
  ASSERT_EQ(LoadCublasLt(), absl::OkStatus());
  alignas(256) float values[4] = {};
  const Product product{{&values[1], false}, {&values[2], false}, 3, 5, 7, values, values};
  for (const auto& [precision, expected] : {std::pair{Precision::kFp32, CUBLAS_COMPUTE_32F},
                                            {Precision::kTf32, CUBLAS_COMPUTE_32F_FAST_TF32},
                                            {Precision::kBf16, CUBLAS_COMPUTE_32F_FAST_16BF}}) {
    const LtDescriptors described = DescribeProduct(product, precision).value();
    int32_t compute = 0;
    uint32_t alignment = 0;
    size_t bytes = 0;
    ASSERT_EQ(cublasLtMatmulDescGetAttribute(described.operation.get(), CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, &compute,
                                             sizeof compute, &bytes),
              CUBLAS_STATUS_SUCCESS);
    ASSERT_EQ(
        cublasLtMatmulPreferenceGetAttribute(described.preference.get(), CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                             &alignment, sizeof alignment, &bytes),
        CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(compute, expected);
    EXPECT_EQ(alignment, 8);
    EXPECT_NE(cublasLtMatmulDescSetAttribute(described.operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, &bytes, 1),
              CUBLAS_STATUS_SUCCESS);
  }
}

// dlsym searches all that a library links, and this test's own libraries only if the module links them too.
TEST(RealModule, LinksNeitherCudnnNorCublas) {
  void* const module = dlopen(CUDA_MODULE, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(module, nullptr) << dlerror();
  EXPECT_NE(dlsym(module, "malloc"), nullptr);
  for (const char* name : {"cudnnCreate", "cublasLtCreate", "cublasCreate_v2"}) EXPECT_EQ(dlsym(module, name), nullptr);
}

TEST(RealModule, LoadsWithEverySymbolAndReachesTheRuntime) {
  const BackendOptions options{.network = {.features = 1, .outputs = 1}};
  EXPECT_THAT(Message(OpenCudaModule(CUDA_MODULE, options, {.device = 999}).status()),
              testing::AnyOf(HasSubstr("CUDA finds no GPU"), HasSubstr("there is no GPU 999")));
}

}  // namespace
}  // namespace tidemill::cuda
