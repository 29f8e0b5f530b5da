#include <grpcpp/server_context.h>

#include <optional>

#include "base/status.h"
#include "transport/grpc/calls.h"

namespace tidemill {
namespace {

// Writes what it is sent to a file in the model's folder, and has the model load that.
class Upload final : public grpc::ServerReadReactor<v1::LoadCheckpointRequest> {
 public:
  Upload(grpc::CallbackServerContext& context, ServiceState& state, TaskPool& disk,
         v1::LoadCheckpointResponse& response)
      : context_(context), state_(state), disk_(disk), response_(response) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    if (!ok || held_) return disk_.Run([this, ok] { Take(ok); });
    state_.WithModel(request_.model(), [this](absl::StatusOr<HeldModel> held) {
      if (!held.ok()) return Finish(ToGrpc(held.status()));
      held_ = *std::move(held);
      disk_.Run([this] { Take(true); });
    });
  }

  void OnDone() override {
    disk_.Run([this] {
      if (file_) Discard(file_->path());
      delete this;
    });
  }

 private:
  void Take(bool ok) {
    // A reload may have replaced the token since the last part.
    if (const absl::Status allowed = state_.Authorize(AuthorizationOf(context_), kAdmin); !allowed.ok())
      return Finish(ToGrpc(allowed));
    if (ok) {
      const absl::Status stored = Store();
      return stored.ok() ? StartRead(&request_) : Finish(ToGrpc(stored));
    }
    if (context_.IsCancelled()) return Finish(grpc::Status::CANCELLED);
    if (!file_) return Finish(ToGrpc(state_.Refuse(absl::InvalidArgumentError("no checkpoint was sent"))));
    checkpointer_->Load(file_->path(),
                        FinishWithCheckpoint(state_, *response_.mutable_checkpoint(),
                                             [this](grpc::Status status) { Finish(std::move(status)); }));
  }

  absl::Status Store() {
    if (!file_) {
      TIDEMILL_ASSIGN_OR_RETURN(checkpointer_, CheckpointerOf(*held_->model));
      TIDEMILL_ASSIGN_OR_RETURN(File file, checkpointer_->NewUpload());
      file_.emplace(std::move(file));
    }
    TIDEMILL_RETURN_IF_ERROR(checkpointer_->CheckRoom());
    return file_->WriteAt(std::exchange(size_, size_ + request_.data().size()), request_.data());
  }

  grpc::CallbackServerContext& context_;
  ServiceState& state_;
  TaskPool& disk_;
  v1::LoadCheckpointResponse& response_;
  v1::LoadCheckpointRequest request_;
  HeldModel held_;  // so a reload waits for an upload, or gives up
  Checkpointer* checkpointer_ = nullptr;
  std::optional<File> file_;
  uint64_t size_ = 0;
};

}  // namespace

void ToProto(const Checkpoint& checkpoint, v1::Checkpoint& out) {
  out.set_id(checkpoint.id);
  out.set_time_unix_nano(checkpoint.header.time);
  out.set_samples(checkpoint.header.samples);
  out.set_steps(checkpoint.header.steps);
  out.set_devices(checkpoint.header.devices);
  out.set_undo_id(checkpoint.undo_id);
  out.set_bytes(checkpoint.bytes);
  std::error_code error;
  out.set_path(WireText(std::filesystem::absolute(checkpoint.path, error).string()));
  out.set_problem(WireText(checkpoint.problem));
}

absl::StatusOr<Checkpointer*> CheckpointerOf(Model& model) {
  if (model.checkpointer() == nullptr) return absl::FailedPreconditionError("this model keeps no checkpoints");
  return model.checkpointer();
}

Checkpointer::Done FinishWithCheckpoint(ServiceState& state, v1::Checkpoint& out,
                                        std::function<void(grpc::Status)> finish) {
  return [&state, &out, finish = std::move(finish)](const absl::StatusOr<Checkpoint>& checkpoint) {
    if (checkpoint.ok()) {
      ToProto(*checkpoint, out);
      return finish(grpc::Status::OK);
    }
    const absl::Status& why = checkpoint.status();
    const bool asked_amiss = absl::IsNotFound(why) || absl::IsDataLoss(why) || absl::IsFailedPrecondition(why);
    finish(ToGrpc(asked_amiss ? state.Refuse(RequestError::kInvalid, why) : state.Refuse(why)));
  };
}

grpc::ServerReadReactor<v1::LoadCheckpointRequest>* OpenUpload(grpc::CallbackServerContext& context,
                                                               ServiceState& state, TaskPool& disk,
                                                               v1::LoadCheckpointResponse& response) {
  return new Upload(context, state, disk, response);
}

}  // namespace tidemill
