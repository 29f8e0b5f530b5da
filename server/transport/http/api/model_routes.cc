// The routes of the HTTP API that describe models, and that give them samples, labels and values known ahead.
#include <functional>
#include <memory>
#include <utility>

#include "base/status.h"
#include "formats/proto/known_ahead.h"
#include "formats/proto/message_json.h"
#include "formats/proto/protobuf.h"
#include "formats/results/result_json.h"
#include "formats/text/json_text.h"
#include "transport/grpc/status_message.h"
#include "transport/http/api/api_call.h"
#include "transport/http/api/body_rows.h"
#include "transport/routing/command_pool.h"

namespace tidemill {
namespace {

// While it is read: the body, the parser's copy, its strings and its index.
constexpr size_t kCopiesOfABody = 5;
// A number takes two and a half times as much in JSON, and that is in a string that grows.
constexpr size_t kCopiesOfAJsonAnswer = kCopiesOfAnAnswer + 1;
constexpr size_t kLabelOrKnownBytes = 512;  // with its answer

// It answers its call and frees itself.
class RowsCommand final : public Command {
 public:
  using Write = std::function<void(const Schema&, const Command&, std::string& out)>;

  RowsCommand(Kind what, ApiCall call) : call_(std::move(call)) { kind = what; }

  // What the rows of `request` are to be read from. Each is given `row_bytes`, until it is answered.
  absl::StatusOr<BodyRows> Open(const HttpRequest& request, ApiArguments& query, size_t row_bytes) {
    BodyRows rows{.body = request.body,
                  .device = query.FilledText("device", "a name"),
                  .ignore_unknown = query.Flag("ignore_unknown")};
    TIDEMILL_RETURN_IF_ERROR(query.status());
    const size_t reading = kCopiesOfABody * request.body.size();
    rows.make_room = [this, reading, row_bytes](size_t count) { return Lease(reading + count * row_bytes); };
    TIDEMILL_RETURN_IF_ERROR(rows.make_room(0));
    return rows;
  }

  // After an error, the call is still to be answered.
  static absl::Status Submit(std::unique_ptr<RowsCommand> command, Write write) {
    command->write_ = std::move(write);
    command->decode_time = SteadyTime() - command->started_;
    const HeldModel held = command->call_.held;
    RowsCommand* const sent = command.release();  // until OnDone
    absl::Status taken = held->model->Submit(*sent).status();
    if (!taken.ok()) command.reset(sent);
    return taken;
  }

  void OnDone() override {
    const std::unique_ptr<RowsCommand> self(this);
    if (!status.ok()) return call_.Fail(status);
    std::string json;
    write_(call_.schema(), *this, json);
    call_.Answer(std::move(json));
  }

  absl::Status Lease(size_t bytes) { return call_.state->room().Resize(call_.lease, bytes); }

 private:
  ApiCall call_;
  Write write_;
  const Nanos started_ = SteadyTime();
};

size_t BytesOfSamples(const Reusable<Sample>& samples) {
  size_t bytes = 0;
  for (const Sample& sample : samples) {
    bytes += sample.device.size() + sample.id.size() + sample.text.size() + sample.problem.size() +
             sizeof(double) * sample.values.size() + sizeof(int32_t) * sample.tokens.size();
    for (const std::string& category : sample.categories) bytes += category.size();
  }
  return bytes;
}

absl::Status PostSamples(const HttpRequest& request, ApiArguments& query, const ApiCall& call) {
  const size_t row_bytes = FixedFootprint(call.schema());
  auto command = std::make_unique<RowsCommand>(Command::Kind::kSamples, call);
  TIDEMILL_ASSIGN_OR_RETURN(const BodyRows rows, command->Open(request, query, row_bytes));
  Reusable<Sample>& samples = command->samples;
  TIDEMILL_RETURN_IF_ERROR(ReadBodySamples(rows, call.schema(), call.held->source, samples));
  TIDEMILL_RETURN_IF_ERROR(CheckBatchSize(call.schema(), samples.size()));
  TIDEMILL_RETURN_IF_ERROR(command->Lease(BytesOfSamples(samples) + kCopiesOfAJsonAnswer * row_bytes * samples.size()));
  const Nanos now = WallTime();
  for (Sample& sample : samples) sample.arrival = now;
  return RowsCommand::Submit(std::move(command), [](const Schema& schema, const Command& done, std::string& out) {
    AppendObjectOfList("results", done.results.size(), out,
                       [&](size_t i) { AppendJson(schema, done.results[i], out); });
  });
}

absl::Status PostLabels(const HttpRequest& request, ApiArguments& query, const ApiCall& call) {
  TIDEMILL_RETURN_IF_ERROR(CheckTakesLabels(call.schema()));
  auto command = std::make_unique<RowsCommand>(Command::Kind::kLabels, call);
  TIDEMILL_ASSIGN_OR_RETURN(const BodyRows rows, command->Open(request, query, kLabelOrKnownBytes));
  TIDEMILL_RETURN_IF_ERROR(ReadBodyLabels(rows, call.schema(), call.held->source, command->labels));
  return RowsCommand::Submit(std::move(command), [](const Schema& schema, const Command& done, std::string& out) {
    AppendObjectOfList("answers", done.answers.size(), out,
                       [&](size_t i) { AppendJson(schema, done.labels[i], done.answers[i], out); });
  });
}

absl::Status PostKnownAhead(const HttpRequest& request, ApiArguments& query, const ApiCall& call) {
  TIDEMILL_RETURN_IF_ERROR(CheckTakesKnownAhead(call.schema()));
  auto command = std::make_unique<RowsCommand>(Command::Kind::kKnownAhead, call);
  TIDEMILL_ASSIGN_OR_RETURN(const BodyRows rows, command->Open(request, query, kLabelOrKnownBytes));
  TIDEMILL_ASSIGN_OR_RETURN(std::vector<size_t> places,
                            ReadBodyKnown(rows, call.schema(), call.held->source, command->known));
  return RowsCommand::Submit(std::move(command),
                             [places = std::move(places)](const Schema&, const Command& done, std::string& out) {
                               std::vector<LabelAnswer> answers(done.answers.size());
                               for (size_t i = 0; i < answers.size(); ++i) answers[places[i]] = done.answers[i];
                               AppendJson(KnownAheadResponse(answers), out);
                             });
}

bool MaySeeDevices(const HttpRequest& request, const ApiCall& call) {
  return call.state->access().Check(request.Header("authorization"), kRead).ok();
}

void AnswerWithMessage(const google::protobuf::Message& message, const ApiCall& call) {
  std::string json;
  AppendJson(message, json);
  call.Answer(std::move(json));
}

absl::Status GetServiceStatus(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  call.state->WhenSettled([call, names_devices = MaySeeDevices(request, call)] {
    v1::GetStatusResponse status;
    WriteStatus(*call.state, nullptr, names_devices, status);
    AnswerWithMessage(status, call);
  });
  return absl::OkStatus();
}

absl::Status GetModelStatus(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  v1::GetStatusResponse status;
  WriteStatus(*call.state, &call.model(), MaySeeDevices(request, call), status);
  if (status.models().empty()) return absl::UnavailableError("the model is being reloaded; try again");
  AnswerWithMessage(status.models(0), call);
  return absl::OkStatus();
}

absl::Status GetModels(const HttpRequest& /*request*/, ApiArguments& /*query*/, const ApiCall& call) {
  call.state->WhenSettled([call] {
    const std::vector<HeldModel> models = call.state->models();
    std::string json;
    AppendObjectOfList("models", models.size(), json, [&](size_t i) {
      v1::Schema schema;
      ToProto(models[i]->model->schema(), schema);
      AppendJsonString(schema.model(), json += R"({"name":)");
      AppendJson(schema, json += R"(,"schema":)");
      json += '}';
    });
    call.Answer(std::move(json));
  });
  return absl::OkStatus();
}

}  // namespace

std::vector<ApiRoute> ModelRoutes() {
  const std::vector<std::string> of_rows = {"device", "ignore_unknown"};
  return {{"GET", "/status", kAnyRole, GetServiceStatus},
          {"GET", "/models", kAnyRole, GetModels},
          {"GET", "/models/{model}", kAnyRole, GetModelStatus},
          {"POST", "/models/{model}/samples", kIngest, PostSamples, of_rows, /*takes_rows=*/true},
          {"POST", "/models/{model}/labels", kIngest, PostLabels, of_rows, /*takes_rows=*/true},
          {"POST", "/models/{model}/known-ahead", kIngest, PostKnownAhead, of_rows, /*takes_rows=*/true}};
}

}  // namespace tidemill
