// What is kept of a model's incidents. Each Transfer is a stored format: see docs/internals/storage-format.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/archive.h"
#include "base/incident.h"

namespace tidemill {

// In topics, labels and patterns, an outage of the whole fleet goes by this name.
inline std::string DeviceOrFleet(const std::string& device) { return device.empty() ? "_fleet" : device; }

// Who did something, and why.
struct Remark {
  void Transfer(Archive& archive) { archive(time, by, note); }
  bool made() const { return time != kNoTime; }

  Nanos time = kNoTime;
  std::string by, note;
};

struct Silence {
  void Transfer(Archive& archive) { archive(id, devices, ends, added); }

  std::string id;
  std::string devices;  // a pattern
  Nanos ends = 0;
  Remark added;
};

// One learner's word that an incident is open. An incident has several if a recovery opened it again under another id,
// or if several workers saw the fleet fall silent.
struct IncidentClaim {
  void Transfer(Archive& archive) { archive(id, worker, open, until); }

  std::string id;  // the learner's
  int32_t worker = 0;
  bool open = true;
  Nanos until = kNoTime;  // once it is closed, a record that opens it at this time or before is a repeat
};

// Times that end in `_at` are the service's own. The records' times are those of the samples, and may be far from them.
struct StoredIncident {
  void Transfer(Archive& archive) {
    archive(number, opened, opened_at, resolved_at, resolved_time, resolution);
    archive(open_position, resolved_position, acknowledged, marked_false, claims);
  }
  bool open() const { return resolved_at == kNoTime; }
  bool silenced() const { return open_position == 0; }

  uint64_t number = 0;  // counts the model's incidents
  Incident opened;      // under an id that no other stored incident has
  Nanos opened_at = 0, resolved_at = kNoTime;
  Nanos resolved_time = kNoTime;                      // of the record that resolved it
  std::string resolution;                             // likewise, its summary
  uint64_t open_position = 0, resolved_position = 0;  // of its notices; 0 for one that has not been issued
  Remark acknowledged, marked_false;
  std::vector<IncidentClaim> claims;
};

// A record that is to be delivered.
struct Notice {
  void Transfer(Archive& archive) { archive(position, number, record, opened_at, issued_at, resolved_position); }

  uint64_t position = 0;  // in the order of delivery
  uint64_t number = 0;    // of its incident
  Incident record;
  Nanos opened_at = 0, issued_at = 0;
  uint64_t resolved_position = 0;  // of the notice that follows one that opens, once there is one
};

}  // namespace tidemill
