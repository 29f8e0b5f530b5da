#pragma once

#include <cstddef>

namespace tidemill {

// Past these, input is refused. docs/reference/grpc.md lists them.
inline constexpr size_t kMaxNameBytes = 256;                  // of a device, an id or a category
inline constexpr size_t kMaxMessageBytes = size_t{16} << 20;  // of an MQTT payload, a gRPC request or a file's row
inline constexpr size_t kMaxBatchSamples = 16384;             // of one message, and of labels too
inline constexpr size_t kMaxBatchOutputs = size_t{1} << 22;   // samples of a message times Schema::predicted_numbers()
inline constexpr size_t kMaxHistorySamples = 4096;            // supplied to Predict
inline constexpr size_t kMaxInputs = 1024;
inline constexpr size_t kMaxSequenceInputs = 16384;
inline constexpr size_t kMaxSequenceValues = size_t{1} << 21;  // steps times inputs
inline constexpr int kMaxSequenceSteps = 65536;
inline constexpr size_t kMaxTextBytesPerStep = 64;  // of Schema::max_steps
inline constexpr int kMaxTopK = 1024;
inline constexpr int kMaxHorizon = 1024;
inline constexpr size_t kMaxKnownAhead = 16;  // columns
// Values known ahead that are kept for each column. More are refused until samples have passed the earliest.
inline constexpr size_t kMaxKnownForDevice = 16384, kMaxKnownForFleet = size_t{1} << 20;
inline constexpr size_t kMaxQuantiles = 99;

}  // namespace tidemill
