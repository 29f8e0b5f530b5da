#include "app/serve/serve_command.h"

#include <sys/resource.h>

#include <csignal>
#include <initializer_list>

#include "app/cluster/commands.h"
#include "app/serve/reloader.h"
#include "app/serve/running_service.h"
#include "base/log.h"
#include "base/status.h"
#include "transport/library_logs.h"

namespace tidemill {
namespace {

// Before any thread starts, so that all inherit the mask and only sigwait sees them.
sigset_t BlockSignals(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

void PrepareProcess() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on files' size is then a failed write like any other
  RouteLibraryLogs();
  if (rlimit descriptors{};
      getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {  // the usual 1,024 are fewer than max_streams
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }
}

absl::Status ReadSetup(const ServeArgs& args, RunningService& service) {
  Setup& setup = service.setup;
  TIDEMILL_ASSIGN_OR_RETURN(setup.text, ReadConfigText(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(setup.config, ParseConfig(setup.text, args.config));
  if (setup.config.cluster || args.worker || args.workers) {
    TIDEMILL_ASSIGN_OR_RETURN(service.home.worker, WorkerOptions(setup.config, args.worker, args.workers));
    ShareAmongWorkers(setup.config, service.home.worker);
  }
  TIDEMILL_ASSIGN_OR_RETURN(setup.memory, MemoryPlan::Make(setup.config, ReadMemoryLimits()));
  setup.memory.Adopt();
  service.home.tensorboard = args.tensorboard;
  return absl::OkStatus();
}

}  // namespace

absl::Status RunServe(const ServeArgs& args) {
  BlockSignals({SIGHUP});  // one that comes during the start waits for its end
  Reloader reloader(args.config, args.reload_on_change);
  RunningService service;
  TIDEMILL_RETURN_IF_ERROR(ReadSetup(args, service));
  const sigset_t signals = BlockSignals({SIGHUP, SIGTERM, SIGINT, kListenerFailed});
  PrepareProcess();
  TIDEMILL_ASSIGN_OR_RETURN(service.setup.credentials, Credentials::Read(service.setup.config));

  absl::Status outcome = service.Start(reloader);
  if (outcome.ok()) {
    reloader.Start(service);
    int signal = 0;
    while (sigwait(&signals, &signal) == 0 && signal == SIGHUP) reloader.Reload(nullptr);
    Log(Severity::kInfo, "stopping once the queues are drained");
    if (signal == kListenerFailed) outcome = absl::UnavailableError("gRPC can accept no more connections");
  }
  outcome.Update(reloader.Stop());
  outcome.Update(service.Stop());
  return outcome;
}

}  // namespace tidemill
