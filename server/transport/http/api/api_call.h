// What a route of the HTTP API is, and how it answers.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/text/json_text.h"
#include "transport/http/api/arguments.h"
#include "transport/http/http_router.h"
#include "transport/service_state.h"

namespace tidemill {

inline constexpr char kJsonType[] = "application/json";

// {"error": CAUSE}
HttpResponse ApiFailure(int status, const std::string& cause);
// The same, with the status that fits the code.
HttpResponse ApiError(const absl::Status& why);

// An object that has only a list, as from AppendJsonList.
template <typename AppendItem>
void AppendObjectOfList(std::string_view key, size_t count, std::string& out, AppendItem append_item) {
  AppendJsonList(key, count, out += '{', append_item);
  out += '}';
}

// A request that has been let in. Its copies keep its model and its room, and any thread may answer through one.
struct ApiCall {
  Model& model() const { return *held->model; }
  const Schema& schema() const { return held->model->schema(); }

  void Answer(std::string json, int status = 200) const;
  // It is counted.
  void Fail(const absl::Status& why) const;

  // A callback for a model's answer, whose JSON `write(schema, value, out)` appends.
  template <typename Value, typename Write>
  auto Answering(Write write) const {
    return [call = *this, write](const absl::StatusOr<Value>& value) {
      if (!value.ok()) return call.Fail(value.status());
      std::string json;
      write(call.schema(), *value, json);
      call.Answer(std::move(json));
    };
  }

  ServiceState* state = nullptr;
  HttpReply reply;
  RequestRoom::Lease lease;  // null unless the route `takes_rows`, and there is a body
  bool writes = false;
  HeldModel held;  // null unless the path has {model}
};

// Each is also in openapi.json.
struct ApiRoute {
  std::string method, path;  // under /api/v1
  uint8_t roles = kAdmin;    // as its gRPC twin
  // Either sees to it that `call` is answered, or returns the error to answer it with. It does not run on the
  // connections' thread. The request lasts only until it returns.
  absl::Status (*start)(const HttpRequest& request, ApiArguments& query, const ApiCall& call) = nullptr;
  std::vector<std::string> parameters;  // all that the query may have
  bool takes_rows = false;              // so its body may be as large as a gRPC request
};

std::vector<ApiRoute> ModelRoutes();
std::vector<ApiRoute> DeviceRoutes();
std::vector<ApiRoute> IncidentRoutes();

}  // namespace tidemill
