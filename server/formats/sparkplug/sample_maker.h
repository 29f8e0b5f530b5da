#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/reusable.h"
#include "base/sample.h"
#include "formats/mapping/record_mapper.h"
#include "formats/sparkplug/node_table.h"
#include "formats/sparkplug/payload.h"

namespace tidemill::sparkplug {

// Makes whole samples of the metrics in which a device says what has changed.
class SampleMaker {
 public:
  // Metrics that one scan has stamped one after another, within this time, are one sample.
  static constexpr Nanos kOneScan = 100 * kMillisecond;

  SampleMaker(const Schema& schema, const SourceOptions& source);

  // The PathOf each metric that the model reads.
  std::vector<uint64_t> Columns() const;
  static std::vector<Declared> DeclaredIn(const Payload& birth);

  // Adds the samples of a birth or of data, if it has any of the model's metrics, and brings `device` up to date.
  void Read(const NodeTable& table, const Payload& payload, bool birth, std::string_view name, Device& device,
            Reusable<Sample>& samples);
  void AddDeath(std::string_view name, Nanos time, Reusable<Sample>& samples);
  // Whether the last Read met a metric that only a birth would explain.
  bool lacked_birth() const { return lacked_birth_; }

 private:
  struct Reading {
    const Metric* metric;
    int column;
    uint8_t type;
    Nanos stated;  // by which they are ordered
    Nanos time;    // of its sample
  };

  void Gather(const NodeTable& table, const Payload& payload, const Device& device);
  void Date(const Payload& payload, bool birth, const Device& device);
  // How many of the first `readings` make one sample.
  size_t CountTogether(std::span<const Reading> readings);
  bool IsInOrder(const Reading& historical, const Device& device);
  // False if the readings say nothing.
  bool Apply(std::span<const Reading> readings, Device& device);
  void Add(std::string_view name, Nanos time, Reusable<Sample>& samples);
  // Only a message's first is told.
  void Complain(std::string problem);
  void LackBirth(const std::string& what);
  const std::string& NameOf(const Reading& reading) const { return mapper_.fields()[reading.column].name; }

  RecordMapper mapper_;
  const size_t most_samples_;
  const bool asks_for_births_;
  std::vector<int> input_columns_;
  std::vector<bool> carried_;  // by column

  // Of the message that is being read.
  std::vector<uint64_t> paths_;  // by metric; 0 if it is not known
  std::vector<Reading> readings_;
  std::vector<bool> taken_;               // by column
  std::vector<std::string_view> record_;  // likewise
  std::string text_, problem_;
  bool lacked_birth_ = false;
};

// Adds a sample that is rejected.
void AddProblem(std::string_view name, std::string problem, Reusable<Sample>& samples);

}  // namespace tidemill::sparkplug
