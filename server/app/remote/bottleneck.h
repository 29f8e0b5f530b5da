#pragma once

#include <array>
#include <string>

#include "pipeline/model_status.h"

namespace tidemill {

// What a model did over a few seconds.
struct Profile {
  double& share(Stage stage) { return shares[static_cast<size_t>(stage)]; }
  double share(Stage stage) const { return shares[static_cast<size_t>(stage)]; }

  std::array<double, kStageNames.size()> shares = {};  // by Stage, of one core's time
  double samples_per_second = 0;
  double steps_per_second = 0;
  double shed_per_second = 0;      // rehearsal steps
  double dropped_per_second = 0;   // by the MQTT outbox
  double batch_size = 0;           // the mean
  double serial_share = kMissing;  // of the worker's busy time, that which its threads cannot share
  bool gpu = false;
  bool sequences = false;  // as ModelKind::sequence_network()
};

struct Bottleneck {
  std::string name;  // a stage's, "input" or "broker"
  std::string advice;
};

Bottleneck FindBottleneck(const Profile& profile);

}  // namespace tidemill
