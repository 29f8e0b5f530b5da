#include "transport/grpc/fleet_service.h"

#include <algorithm>
#include <utility>

#include "formats/proto/fleet_messages.h"
#include "tidemill/v1/fleet.grpc.pb.h"
#include "transport/fleet/fleet.h"
#include "transport/grpc/unary_calls.h"

namespace tidemill {
namespace {

// An order that is not known stays so, and is refused later.
DeviceQuery PagedQueryOf(const auto& request) {
  const int order = request.order() == v1::DEVICE_ORDER_UNSPECIFIED ? v1::DEVICE_ORDER_NAME : request.order();
  return {.selection = FromProto(request.selection()),
          .order = static_cast<DeviceOrder>(std::min<uint32_t>(static_cast<uint32_t>(order) - 1, UINT8_MAX)),
          .reverse = request.reverse(),
          .page_size = request.page_size(),
          .page_token = request.page_token()};
}

// Requests may have lists, so they come as bytes, and a stranger's are not parsed.
using FleetApi = v1::FleetService;
using FleetMethods = FleetApi::WithRawCallbackMethod_ListDevices<
    FleetApi::WithRawCallbackMethod_GetForecasts<FleetApi::WithRawCallbackMethod_SumForecasts<
        FleetApi::WithRawCallbackMethod_InspectDevice<FleetApi::WithCallbackMethod_DeleteDevice<FleetApi::Service>>>>>;

class FleetService final : public FleetMethods {
 public:
  using Call = grpc::CallbackServerContext;
  using Ending = grpc::ServerUnaryReactor;

  FleetService(ServiceState& state, RequestReader& reader) : state_(state), reader_(reader) {}

  Ending* ListDevices(Call* call, const grpc::ByteBuffer* in, grpc::ByteBuffer* out) override {
    return Read<v1::ListDevicesRequest, DevicePage, v1::ListDevicesResponse>(
        *call, *in, *out, [](const auto& request, Model& model, auto done) {
          tidemill::ListDevices(model, PagedQueryOf(request), std::move(done));
        });
  }

  Ending* GetForecasts(Call* call, const grpc::ByteBuffer* in, grpc::ByteBuffer* out) override {
    return Read<v1::GetForecastsRequest, DevicePage, v1::GetForecastsResponse>(
        *call, *in, *out, [](const auto& request, Model& model, auto done) {
          ReadForecasts(model, PagedQueryOf(request), std::move(done));
        });
  }

  Ending* SumForecasts(Call* call, const grpc::ByteBuffer* in, grpc::ByteBuffer* out) override {
    return Read<v1::SumForecastsRequest, ForecastSum, v1::SumForecastsResponse>(
        *call, *in, *out, [](const auto& request, Model& model, auto done) {
          tidemill::SumForecasts(model, {FromProto(request.selection()), request.step_nanos()}, std::move(done));
        });
  }

  Ending* InspectDevice(Call* call, const grpc::ByteBuffer* in, grpc::ByteBuffer* out) override {
    return Read<v1::InspectDeviceRequest, DeviceDetail, v1::InspectDeviceResponse>(
        *call, *in, *out, [](const auto& request, Model& model, auto done) {
          tidemill::InspectDevice(model, request.device(), std::move(done));
        });
  }

  Ending* DeleteDevice(Call* call, const v1::DeleteDeviceRequest* in, v1::DeleteDeviceResponse* /*out*/) override {
    return CallModel(state_, *call, kAdmin, in->model(), [this, in](const HeldModel& held, Ending& ending) {
      tidemill::DeleteDevice(*held->model, in->device(),
                             [this, held, &ending](const absl::Status& status) { End(ending, status); });
      return absl::OkStatus();
    });
  }

 private:
  template <typename Request, typename Answer, typename Response, typename Ask>
  Ending* Read(Call& call, const grpc::ByteBuffer& in, grpc::ByteBuffer& out, Ask ask) {
    const auto start = [this, &out, ask](const Request& request, const HeldModel& held, Ending& ending, Lease& lease) {
      ask(request, *held->model,
          FleetCallback<Answer>([this, held, lease, &ending, &out](const absl::StatusOr<Answer>& answer) {
            if (answer.ok()) {
              Response response;
              ToProto(held->model->schema(), *answer, response);
              out = ToBytes(response);
            }
            End(ending, answer.status());
          }));
      return absl::OkStatus();
    };
    return CallModelWith<Request>(state_, reader_, call, kRead, in, start);
  }

  void End(Ending& ending, const absl::Status& status) {
    ending.Finish(status.ok() ? grpc::Status::OK : ToGrpc(state_.Refuse(status)));
  }

  ServiceState& state_;
  RequestReader& reader_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeFleetService(ServiceState& state, RequestReader& reader) {
  return std::make_unique<FleetService>(state, reader);
}

}  // namespace tidemill
