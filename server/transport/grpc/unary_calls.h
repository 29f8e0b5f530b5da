// How a unary call gets from its handler to its model: its token is checked, its request is read, and it waits while a
// reload changes the model.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "transport/grpc/calls.h"

namespace tidemill {

// The command of a unary call other than Ingest. It finishes the call and frees itself.
class UnaryCommand final : public Command {
 public:
  UnaryCommand(Kind what, ServiceState& state, grpc::ServerUnaryReactor& reactor) : state_(state), reactor_(reactor) {
    kind = what;
  }

  // After an error, the call is still to be finished.
  static absl::Status Submit(const HeldModel& held, std::unique_ptr<UnaryCommand> command) {
    command->held_ = held;
    UnaryCommand* sent = command.release();  // until OnDone
    absl::Status taken = held->model->Submit(*sent).status();
    if (!taken.ok()) command.reset(sent);
    return taken;
  }

  void OnDone() override {
    const std::unique_ptr<UnaryCommand> self(this);
    if (!status.ok()) return reactor_.Finish(ToGrpc(state_.Refuse(status)));
    if (respond) respond(*this);
    reactor_.Finish(grpc::Status::OK);
  }

  std::function<void(const Command&)> respond;  // writes the response, unless that is empty
  Lease lease;

 private:
  ServiceState& state_;
  grpc::ServerUnaryReactor& reactor_;
  HeldModel held_;
};

// Calls `start(held, reactor)`, which either sees to it that the call is finished, or returns the error to finish it
// with. That may be after the handler has returned, so `start` must capture the handler's variables by value.
template <typename Start>
void BeginCall(ServiceState& state, const std::string& name, grpc::ServerUnaryReactor& reactor, Start start) {
  state.WithModel(name, [&state, &reactor, start = std::move(start)](const absl::StatusOr<HeldModel>& held) mutable {
    if (!held.ok()) {
      reactor.Finish(ToGrpc(held.status()));
    } else if (absl::Status started = start(*held, reactor); !started.ok()) {
      reactor.Finish(ToGrpc(state.Refuse(std::move(started))));
    }
  });
}

// The same for a caller that has one of `roles`. A handler returns what this does.
template <typename Start>
grpc::ServerUnaryReactor* CallModel(ServiceState& state, grpc::CallbackServerContext& context, uint8_t roles,
                                    const std::string& name, Start start) {
  grpc::ServerUnaryReactor* const reactor = context.DefaultReactor();
  if (const absl::Status allowed = state.Authorize(AuthorizationOf(context), roles); allowed.ok()) {
    BeginCall(state, name, *reactor, std::move(start));
  } else {
    reactor->Finish(ToGrpc(allowed));
  }
  return reactor;
}

template <typename Request>
const std::string& ModelNamedBy(const Request& request) {
  if constexpr (requires { request.batch(); }) {
    return request.batch().model();
  } else {
    return request.model();
  }
}

// As CallModel, for a request that comes as bytes. It calls `start(request, held, reactor, lease)`.
template <typename Request, typename Start>
grpc::ServerUnaryReactor* CallModelWith(ServiceState& state, RequestReader& reader,
                                        grpc::CallbackServerContext& context, uint8_t roles,
                                        const grpc::ByteBuffer& received, Start start) {
  grpc::ServerUnaryReactor* const reactor = context.DefaultReactor();
  const auto read = [&state, &reader, reactor, start](grpc::ByteBuffer& bytes, Lease& lease) {
    const auto request = std::make_shared<Request>();
    const absl::Status parsed = reader.Read(bytes, *request, lease);
    if (!parsed.ok()) return reactor->Finish(ToGrpc(parsed));
    BeginCall(state, ModelNamedBy(*request), *reactor,
              [request, start, lease](const HeldModel& held, grpc::ServerUnaryReactor& call) mutable {
                return start(*request, held, call, lease);
              });
  };
  grpc::ByteBuffer bytes = TakeBytes(received);
  absl::Status taken = state.Authorize(AuthorizationOf(context), roles);
  if (taken.ok()) taken = reader.InTurn(bytes, read);
  if (!taken.ok()) reactor->Finish(ToGrpc(taken));
  return reactor;
}

}  // namespace tidemill
