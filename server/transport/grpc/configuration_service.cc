#include "transport/grpc/configuration_service.h"

#include "base/status.h"
#include "tidemill/v1/configuration.grpc.pb.h"
#include "transport/grpc/calls.h"

namespace tidemill {
namespace {

void WriteReloadReport(const ReloadReport& report, v1::ReloadReport& out) {
  out.set_verdict(report.status.ok()                       ? v1::VERDICT_ACCEPTED
                  : absl::IsInvalidArgument(report.status) ? v1::VERDICT_INVALID
                  : report.needs_restart()                 ? v1::VERDICT_NEEDS_RESTART
                                                           : v1::VERDICT_FAILED);
  out.set_problem(WireText(Message(report.status)));
  for (const ReloadReport::Change& change : report.changes) {
    v1::ConfigurationChange& added = *out.add_changes();
    added.set_table(WireText(change.table));
    for (const std::string& key : change.keys) added.add_keys(WireText(key));
    added.set_effect(WireText(change.effect));
    added.set_needs_restart(change.needs_restart);
  }
  for (const std::string& warning : report.warnings) out.add_warnings(WireText(warning));
}

// No request has a list, so a stranger's takes no more memory than its bytes.
class ConfigurationService final : public v1::ConfigurationService::CallbackService {
 public:
  ConfigurationService(ServiceState& state, Reloading& reloading) : state_(state), reloading_(reloading) {}

  grpc::ServerUnaryReactor* Reload(grpc::CallbackServerContext* call, const v1::ReloadRequest* /*in*/,
                                   v1::ReloadResponse* out) override {
    return Serve(*call, *out->mutable_report(), [&](Reloading::Done done) { reloading_.Reload(std::move(done)); });
  }

  grpc::ServerUnaryReactor* CheckConfiguration(grpc::CallbackServerContext* call,
                                               const v1::CheckConfigurationRequest* in,
                                               v1::CheckConfigurationResponse* out) override {
    return Serve(*call, *out->mutable_report(), [&](Reloading::Done done) {
      reloading_.Check(in->text(), in->name().empty() ? "the text" : in->name(), std::move(done));
    });
  }

 private:
  grpc::ServerUnaryReactor* Serve(grpc::CallbackServerContext& call, v1::ReloadReport& out,
                                  const std::function<void(Reloading::Done)>& start) {
    grpc::ServerUnaryReactor* const reactor = call.DefaultReactor();
    if (const absl::Status allowed = state_.Authorize(AuthorizationOf(call), kAdmin); !allowed.ok()) {
      reactor->Finish(ToGrpc(allowed));
      return reactor;
    }
    start([reactor, &out](const ReloadReport& report) {
      WriteReloadReport(report, out);
      reactor->Finish(grpc::Status::OK);
    });
    return reactor;
  }

  ServiceState& state_;
  Reloading& reloading_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeConfigurationService(ServiceState& state, Reloading& reloading) {
  return std::make_unique<ConfigurationService>(state, reloading);
}

}  // namespace tidemill
