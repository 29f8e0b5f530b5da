#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "transport/reloading.h"
#include "transport/service_state.h"

namespace tidemill {

// Serves tidemill.v1, health and reflection. To stop without losing an answer: StopIntake, stop the models, destroy.
class GrpcServer {
 public:
  // Without `reloading`, which must outlive it, there is no ConfigurationService.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const ServerOptions& options, ServiceState& state,
                                                           Reloading* reloading = nullptr);
  // Ends each Watch once its results are written. A client that does not take its last responses within two seconds is
  // cut off.
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
  // Turns health to NOT_SERVING, and has each stream end once it has answered what it has taken.
  virtual void StopIntake() = 0;
  // For new connections, if it was started with TLS.
  virtual void UseCertificates(const TlsText& text) = 0;
  // Ends the streams whose token the state no longer accepts.
  virtual void CheckTokens() = 0;
  // Ends each Watch of `model`, which must be withdrawn, with `why`. On return none of them uses the model.
  virtual void EndWatches(const Model& model, const absl::Status& why) = 0;
};

}  // namespace tidemill
