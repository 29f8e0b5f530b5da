// Short cuts between the bytes of Ingest's messages and the service's own types, for a fleet's usual samples and
// results. Going through the generated classes, as protobuf.h does, gives the same and takes several times as long.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/reusable.h"
#include "base/sample.h"
#include "base/schema.h"

namespace tidemill {

// An IngestRequest whose samples may have only a device, an id, a time and `values` in the model's order. Whatever else
// it holds, and whatever is wrong with it, is left to ReadSamples to find.
class PlainRequest {
 public:
  // `bytes` must outlive it.
  static std::optional<PlainRequest> Scan(std::string_view bytes);

  std::string_view model() const { return model_; }
  size_t size() const { return size_; }
  // As ReadSamples. If it is not so plain after all, this is false and `samples` are of no use.
  bool Read(const Schema& schema, std::string_view default_device, Reusable<Sample>& samples) const;

 private:
  std::string_view batch_, model_;
  size_t size_ = 0;
};

// Appends the `results` of a ResultBatch.
void AppendWireResults(const Schema& schema, std::span<const Result> results, std::string& out);
// Appends one of the `samples` of a SampleBatch.
void AppendWireSample(const Schema& schema, const Sample& sample, std::string& out);

}  // namespace tidemill
