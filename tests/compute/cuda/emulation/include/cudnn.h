#pragma once

// The calls that the back end makes of cuDNN, for cudnn.cc to stand in for. Each enumeration has only the choices
// that the stand-in implements, so another one fails to compile.

#include <cuda_runtime.h>

#define CUDNN_MAJOR 9

enum cudnnStatus_t { CUDNN_STATUS_SUCCESS, CUDNN_STATUS_EXECUTION_FAILED, CUDNN_STATUS_NOT_SUPPORTED };
enum cudnnDataType_t { CUDNN_DATA_FLOAT };
enum cudnnMathType_t { CUDNN_DEFAULT_MATH, CUDNN_FMA_MATH };
enum cudnnRNNAlgo_t { CUDNN_RNN_ALGO_STANDARD, CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H };
enum cudnnRNNMode_t { CUDNN_LSTM };
enum cudnnRNNBiasMode_t { CUDNN_RNN_DOUBLE_BIAS };
enum cudnnDirectionMode_t { CUDNN_UNIDIRECTIONAL };
enum cudnnRNNInputMode_t { CUDNN_LINEAR_INPUT };
enum cudnnRNNDataLayout_t { CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED };
enum cudnnForwardMode_t { CUDNN_FWD_MODE_TRAINING };
enum cudnnWgradMode_t { CUDNN_WGRAD_MODE_ADD };
enum EmulatedRnnFlags { CUDNN_RNN_PADDED_IO_ENABLED };

using cudnnHandle_t = struct EmulatedHandle*;
using cudnnRNNDescriptor_t = struct EmulatedLstm*;
using cudnnRNNDataDescriptor_t = struct EmulatedShape*;
using cudnnTensorDescriptor_t = struct EmulatedShape*;
using cudnnDropoutDescriptor_t = struct EmulatedShape*;

extern "C" {

size_t cudnnGetVersion();
const char* cudnnGetErrorString(cudnnStatus_t status);
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle);
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle);
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream);

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor);
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor);
cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t* data);
cudnnStatus_t cudnnDestroyRNNDataDescriptor(cudnnRNNDataDescriptor_t data);
cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t* dropout);
cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t dropout);
cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* lstm);
cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t lstm);

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t, int rank, const int* sizes,
                                         const int* strides);
cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t, cudnnRNNDataLayout_t, int steps,
                                        int batch, int width, const int* lengths, void*);
cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t, cudnnHandle_t, float dropout, void*, size_t,
                                        unsigned long long);
cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t lstm, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t,
                                       cudnnRNNBiasMode_t, cudnnDirectionMode_t, cudnnRNNInputMode_t, cudnnDataType_t,
                                       cudnnDataType_t, cudnnMathType_t math, int inputs, int hidden, int projSize,
                                       int layers, cudnnDropoutDescriptor_t, EmulatedRnnFlags);

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t lstm, size_t* bytes);
cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t lstm, int layer, size_t weight_bytes,
                                      const void* weights, int id, cudnnTensorDescriptor_t, void** matrix,
                                      cudnnTensorDescriptor_t, void** bias);
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t lstm, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t x_shape, size_t* work_bytes, size_t* reserve_bytes);

// Where a type is std::nullptr_t, cuDNN allows null and the stand-in requires it.
cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t lstm, cudnnForwardMode_t,
                              const int32_t* lengths, cudnnRNNDataDescriptor_t x_shape, const void* x,
                              cudnnRNNDataDescriptor_t y_shape, void* y, cudnnTensorDescriptor_t h_shape,
                              const void* hx, std::nullptr_t, cudnnTensorDescriptor_t c_shape, const void* cx,
                              std::nullptr_t, size_t weight_bytes, const void* weights, size_t work_bytes, void* work,
                              size_t reserve_bytes, void* reserve);
cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t lstm, const int32_t* lengths,
                                      cudnnRNNDataDescriptor_t y_shape, const void* y, const void* dy,
                                      cudnnRNNDataDescriptor_t x_shape, void* dx, cudnnTensorDescriptor_t h_shape,
                                      const void* hx, std::nullptr_t, std::nullptr_t, cudnnTensorDescriptor_t c_shape,
                                      const void* cx, std::nullptr_t, std::nullptr_t, size_t weight_bytes,
                                      const void* weights, size_t work_bytes, void* work, size_t reserve_bytes,
                                      void* reserve);
cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t lstm, cudnnWgradMode_t,
                                         const int32_t* lengths, cudnnRNNDataDescriptor_t x_shape, const void* x,
                                         cudnnTensorDescriptor_t h_shape, const void* hx,
                                         cudnnRNNDataDescriptor_t y_shape, const void* y, size_t weight_bytes,
                                         void* gradient, size_t work_bytes, void* work, size_t reserve_bytes,
                                         void* reserve);
}
