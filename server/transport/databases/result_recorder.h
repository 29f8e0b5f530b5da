#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/time/time.h>

#include <cstdint>
#include <mutex>
#include <span>
#include <string>

#include "base/log.h"
#include "pipeline/model.h"
#include "store/row_backlog.h"
#include "transport/databases/recorded.h"
#include "transport/served_model.h"
#include "transport/sinks/options.h"

namespace tidemill {

// Puts what a sink wants of one model's results in its backlog, from its making to its end.
//
// They are there when OnResults returns. Only after that does the model note them as answered, or write a checkpoint
// that has their samples, so a recovery gives again any that a crash kept out.
class ResultRecorder final : private Watcher {
 public:
  // The model and `backlog` must outlive it.
  ResultRecorder(const ServedModel& served, const SinkOptions& options, RowBacklog& backlog);
  ~ResultRecorder() override { model_.Unwatch(*this); }

  const Model& model() const { return model_; }
  // For any thread.
  void Change(const SinkOptions& options);

 private:
  // Of a device's last result, in microseconds.
  struct Stamp {
    uint64_t message = 0;
    int64_t given = 0, written = 0;
  };

  void OnResults(std::span<const Result> results) override;
  void Record(const Result& result);
  void RecordForecast(const Result& result);
  void RecordPrediction(const Result& result);
  Nanos DistinctTime(const std::string& device, Nanos time);
  bool TakeTurn(const std::string& device, Nanos issued);
  void EndFrame();

  Model& model_;
  const Schema schema_;
  const bool resampled_;
  const std::string sink_;
  RowBacklog& backlog_;
  absl::TimeZone zone_;
  LimitedLog losses_{60 * kSecond};

  std::mutex mutex_;
  bool covered_ = false;
  SinkOptions::Contents write_;
  Nanos forecast_every_ = 0;
  // The period of each device's last written forecast, by a hash of its name. A device that is idle for a whole
  // generation is forgotten.
  absl::flat_hash_map<uint64_t, int64_t> periods_, older_periods_;
  Nanos generation_began_ = SteadyTime();
  absl::flat_hash_map<uint64_t, Stamp> stamps_;  // likewise by a hash, for the last few messages
  uint64_t messages_ = 0;
  RecordedResult recorded_;
  std::string frame_;
  size_t names_size_ = 0;  // with which `frame_` always begins
  uint64_t frame_rows_ = 0;
};

}  // namespace tidemill
