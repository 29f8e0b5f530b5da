#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "incidents/options.h"
#include "incidents/query.h"
#include "incidents/receiver.h"
#include "incidents/status.h"

namespace tidemill {

class IncidentLedger;
class Model;

// A model's incidents, as the transports see them. Its thread stores the model's records, keeps the store in step with
// the learner and answers requests, and each receiver has a thread more. Thread-safe.
class IncidentDesk {
 public:
  // Called once, perhaps before the request returns. It must not block.
  template <typename Answer>
  using Done = std::function<void(absl::StatusOr<Answer>)>;

  // What waits for a receiver is stored under its name.
  struct NamedReceiver {
    std::string name;
    std::unique_ptr<IncidentReceiver> receiver;  // with none, its records only wait
    bool replaces = true;                        // if not, one of this name that is at work goes on in its place
  };

  // Before the model recovers, and the model must outlive it. `worker` is 0 outside a cluster.
  static std::unique_ptr<IncidentDesk> Create(Model& model, const IncidentOptions& options,
                                              std::unique_ptr<IncidentLedger> ledger, int worker);
  // Stops.
  virtual ~IncidentDesk() = default;

  // These four are for its owner. This one gives it all its receivers, before the start or while it runs. One that goes
  // has a second to finish, and what waits for a name that is gone is given up.
  virtual void Configure(const IncidentOptions& options, std::vector<NamedReceiver> receivers) = 0;
  virtual void Start() = 0;
  // Once the model has stopped. Receivers get a second, and what they have not taken by then waits for the next start.
  virtual void BeginStop() = 0;
  virtual void Stop() = 0;

  // As the calls of IncidentService. The times of remarks are set here.
  virtual void List(IncidentQuery query, Done<IncidentPage> done) = 0;
  virtual void Acknowledge(std::string id, Remark remark, Done<StoredIncident> done) = 0;
  virtual void MarkFalse(std::string id, Remark remark, Done<StoredIncident> done) = 0;
  virtual void AddSilence(std::string devices, double seconds, Remark remark, Done<Silence> done) = 0;
  virtual void ListSilences(Done<std::vector<Silence>> done) = 0;
  virtual void EndSilence(std::string id, Done<Silence> done) = 0;

  virtual IncidentStatus status() const = 0;
};

}  // namespace tidemill
