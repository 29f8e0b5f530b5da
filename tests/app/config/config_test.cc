#include "app/config/config.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/status.h"

namespace tidemill {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Three lines each.
const std::string kForecast = "[models.m]\ntask = 'forecast'\ninputs = ['a', 'b']\n";
const std::string kRegress = "[models.r]\ntask = 'regress'\ninputs = 'a'\n";
const std::string kWindows = "[models.m]\ntask = 'regress'\nsample = 'sequence'\n";
const std::string kWords = "[models.m]\ntask = 'next_token'\ntext = 'line'\n";

std::string Mistakes(const std::string& text) {
  const absl::Status status = ParseConfig(text, "c.toml").status();
  EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status));
  return Message(status);
}

TEST(Config, NeedsOnlyTheTaskAndTheInputs) {
  const Config config = ParseConfig(kForecast, "c.toml").value();
  EXPECT_FALSE(config.mqtt);
  EXPECT_EQ(config.server.grpc, "127.0.0.1:50051");
  EXPECT_THAT(config.models.at(0).learner.schema.targets, ElementsAre("a", "b"));
  EXPECT_EQ(ParseConfig(kForecast + "[mqtt]", "").value().mqtt.value().url, "tcp://127.0.0.1:1883");
}

TEST(Config, SparkplugHoldsItsInputsAndNeedsWholeNodes) {
  const std::string format = "source.format = 'sparkplug'\n";
  const Config config =
      ParseConfig(kForecast + format + "resample = '1m'\naggregate.b = 'sum'\nhold_for = '1h'", "").value();
  const ModelConfig& model = config.models.at(0);
  EXPECT_EQ(model.source.topic, "spBv1.0/#");
  EXPECT_EQ(AggregateOf(model.learner, "a"), Aggregate::kHold);
  EXPECT_THAT(model.source.uncarried, ElementsAre("b"));
  EXPECT_THAT(Mistakes(kForecast + format + "source.topic = 'spBv1.0/+/DDATA/#'"), HasSubstr("births and deaths"));
  EXPECT_THAT(Mistakes(kForecast + format + "[cluster]"), HasSubstr("read them with a single process"));
  EXPECT_THAT(Mistakes(kWords + format), HasSubstr("carries no windows"));
  EXPECT_THAT(Mistakes(kForecast + "source.rebirth = true"), HasSubstr("sparkplug"));
}

TEST(Config, AModelRemembersAllThatItsQueuesCanHold) {
  const auto remembered = [](const std::string& more) {
    return ParseConfig(kForecast + more, "").value().models.at(0).learner.remembered_samples;
  };
  EXPECT_EQ(remembered("batch.max_queued = 1000000"), 1'300'000);
  EXPECT_EQ(remembered("batch.max_queued = 1000\n[cluster]\npartitions = 8"), 308'000);
}

TEST(Config, RefusesAKeyOfEndlessPartsAndCountsNoOtherDots) {
  std::string key = "a", quoted = "'a'";
  for (int i = 0; i < 50'000; ++i) {
    key += ".a";
    quoted += R"( . "#")";
  }
  for (const std::string& line : {"[" + key + "]", "[[" + quoted + "]]", key + " = 1", "x = {" + key + " = 1}",
                                  R"(x = {a = """ """", b = '\', c = "\"", )" + key + " = 1}"}) {
    EXPECT_THAT(Mistakes(kForecast + line), HasSubstr("line 4: a key may have 16 parts"));
  }
  const std::string dots(20, '.');
  EXPECT_EQ(Mistakes(kForecast + "# it's" + dots + "\n[server]\ndata_dir = '''\n'" + dots + "'''"), "");
}

TEST(Config, ReadsWhatConcernsTheDiskAndAccess) {
  const std::string text = kForecast + R"(
    device_expiry = "2h"
    batch = { overload = "drop", max_backlog = "1.5 KiB" }
    [server]
    checkpoint_interval = "1m"
    keep_checkpoints = 4
    keep_days = 5
    journal = false
    sync_interval = "0ms"
    min_free = "2gb"
    max_streams = 6
    allow_anonymous = true
    tls = { certificate = "c", key = "k", client_ca = "a", https = true }
    [tokens]
    gateway = { env = "T", roles = ["ingest", "read"] }
    [mqtt]
    url = "mqtts://broker"
    session_expiry = "1h"
    username = "u"
    password_file = "p"
    tls = { ca = "b" }
  )";
  const Config config = ParseConfig(text, "").value();
  using std::tuple;
  const auto& [data_dir, interval, checkpoints, days, journal, sync, min_free] = config.store;
  EXPECT_EQ(tuple(interval, checkpoints, days, journal, sync, min_free), tuple(60 * kSecond, 4, 5, false, 0, 2e9));
  const ServerOptions& s = config.server;
  EXPECT_EQ(tuple(s.max_streams, s.allow_anonymous, s.tls.certificate, s.tls.key, s.tls.ca, s.https),
            tuple(6, true, "c", "k", "a", true));
  EXPECT_EQ(tuple(s.tokens.at(0).secret.env, s.tokens.at(0).roles), tuple("T", kIngest | kRead));
  const MqttOptions& m = config.mqtt.value();
  EXPECT_EQ(tuple(m.url, m.session_expiry, m.username, m.password.file, m.tls.ca),
            tuple("ssl://broker:8883", 3600 * kSecond, "u", "p", "b"));
  const ModelConfig& model = config.models.at(0);
  EXPECT_EQ(tuple(model.learner.device_expiry, model.batch.overload, model.batch.max_backlog),
            tuple(7200 * kSecond, Overload::kDrop, 1536));
}

TEST(Config, RefusesSettingsThatWouldSeemSafeAndNotBe) {
  for (const auto& [text, cause] : {std::pair{"[server.tls]\nclient_ca = 'a'", "certificate: is required"},
                                    {"[mqtt.tls]\nca = 'a'", "must be ssl://"},
                                    {"[mqtt]\npassword_env = 'P'", "username: is required"},
                                    {"[tokens.t]\nenv = 'T'", "roles: must be"},
                                    {"[tokens.t]\nroles = 'read'", "file: is required"},
                                    {"[server]\nmin_free = 100", "a size in quotes"},
                                    {"[server]\nkeep_checkpoints = 1", "2 or more"}}) {
    EXPECT_THAT(ParseConfig(kForecast + text, "").status().ToString(), HasSubstr(cause));
  }
}

TEST(Config, ReadsTheWaysToABrokerAndItsLimits) {
  const auto parse = [](const std::string& keys) { return ParseConfig(kForecast + "[mqtt]\n" + keys, ""); };
  for (const auto& [given, meant] : {std::pair{"ws://h", "ws://h:80"},
                                     {"wss://h/a/b", "wss://h:443/a/b"},
                                     {"wss://[::1]:8884/mqtt", "wss://[::1]:8884/mqtt"}}) {
    EXPECT_EQ(parse(std::string("url = '") + given + "'").value().mqtt.value().url, meant);
  }
  for (const auto& [keys, cause] : {std::pair{"url = 'tcp://h/path'", "must be tcp://"},
                                    {"url = 'wss://h/mqtt?token=secret'", "must be tcp://"},
                                    {"url = 'ws://h'\ntls.ca = 'a'", "must be ssl:// or wss://"},
                                    {"url = 'ssl://h'\ntls.alpn = ['']", "alpn"},
                                    {"connections = 3", "must be 1 or 2"},
                                    {"max_publish_rate = 0", "leave it out"},
                                    {"max_packet_size = '1B'", "leave it out"},
                                    {"proxy = 'h:1'", "must be http://"},
                                    {"proxy = 'http://u:secret@h:1'", "must be http://"}}) {
    EXPECT_THAT(parse(keys).status().ToString(), testing::AllOf(HasSubstr(cause), testing::Not(HasSubstr("secret"))));
  }
}

TEST(Config, PutsEveryKeyInItsPlace) {
  const Config config = ParseConfig(R"(
    server = { grpc = "[::1]:1", http = "localhost:2", data_dir = "d" }
    mqtt = { url = "mqtt://localhost", version = "5", client_id = "c", keep_alive = "1m", max_outbox = 3 }
    [models.z]
    task = "forecast"
    inputs = ["a", "b"]
    targets = ["b"]
    horizon = 4
    backend = "cpu"
    threads = 2
    precision = "bf16"
    max_devices = 5
    blend = false
    coverage = 0.8
    alert_threshold = 1
    batch = { max_size = 6, max_delay = "7ms", max_queued = 8 }
    network = { hidden = 9, layers = 2, vocabulary = 10, embedding = 11 }
    output = { topic = "o/{device}", alert_topic = "alerts", qos = 1 }
    [models.z.training]
    window = 12
    windows_per_step = 13
    rehearsal = 14
    rehearsal_buffer = 15
    shed = false
    seed = 16
    learning_rate = 0.5
    optimizer = "sgd"
    weight_decay = 0.25
    clip = 17
    loss = "squared"
    scaling = "none"
    [models.z.source]
    format = "protobuf"
    topic = "i/{device}"
    qos = 0
    device = ["site", "unit"]
    time = "ts"
    id = "n"
    time_format = "%Y"
    time_zone = "Europe/Rome"
    missing = ["-200"]
    separator = "\t"
    decimal = ","
    row_names = false
    columns = ["a"]
    [models.a]
    task = "classify"
    categories = ["mode"]
    label = "y"
    classes = ["ok", "leak"]
    label_within = "2h"
    label_wait = "1d"
    default_class = "ok"
    max_waiting = 18
    source = { label_topic = "l/{device}", time_unit = "ms" }
    output = { label_answer_topic = "answers" }
  )",
                                    "c.toml")
                            .value();
  using std::tuple;
  EXPECT_EQ(tuple(config.server.grpc, config.server.http, config.store.data_dir), tuple("[::1]:1", "localhost:2", "d"));
  const MqttOptions& mqtt = config.mqtt.value();
  EXPECT_EQ(tuple(mqtt.url, mqtt.version, mqtt.client_id, mqtt.keep_alive, mqtt.max_outbox),
            tuple("tcp://localhost:1883", MqttOptions::Version::k5, "c", 60 * kSecond, 3));

  const auto& [z, batch, source, files, output] = config.models.at(0);
  EXPECT_EQ(tuple(z.schema.model, z.schema.targets.at(0), z.schema.horizon, z.backend, z.threads, z.max_devices,
                  z.blend, z.coverage, z.alert_threshold),
            tuple("z", "b", 4, "cpu", 2, 5, false, 0.8, 1));
  EXPECT_EQ(z.precision, Precision::kBf16);
  EXPECT_EQ(tuple(batch.max_size, batch.max_delay, batch.max_queued), tuple(6, 7 * kMillisecond, 8));
  EXPECT_EQ(tuple(z.network.hidden, z.network.layers, z.network.vocabulary, z.network.embedding), tuple(9, 2, 10, 11));
  EXPECT_EQ(tuple(output.topic, output.alert_topic, output.qos), tuple("o/{device}", "alerts", 1));
  const TrainingOptions& t = z.training;
  EXPECT_EQ(tuple(t.window, t.windows_per_step, t.rehearsal, t.rehearsal_buffer, t.shed, t.seed, t.learning_rate),
            tuple(12, 13, 14, 15, false, 16, 0.5));
  EXPECT_EQ(tuple(t.optimizer.kind, t.optimizer.weight_decay, t.optimizer.clip, t.loss.value(), t.scaling.value()),
            tuple(Optimizer::Kind::kSgd, 0.25, 17, Loss::kSquared, Scaling::kNone));
  EXPECT_EQ(tuple(source.format, source.topic, source.qos, source.device.at(1), source.time.at(0), source.id),
            tuple(&kProtobufFormat, "i/{device}", 0, "unit", "ts", "n"));
  EXPECT_EQ(tuple(source.time_format, source.time_zone, source.missing.at(0), source.separator.value(),
                  source.decimal.value(), source.row_names.value(), source.columns.at(0)),
            tuple("%Y", "Europe/Rome", "-200", '\t', ',', false, "a"));

  const ModelConfig& a = config.models.at(1);
  const Schema& schema = a.learner.schema;
  EXPECT_EQ(tuple(schema.task, schema.categories.at(0), schema.labels.at(0), schema.classes.at(1)),
            tuple(TaskKind::kClassify, "mode", "y", "leak"));
  EXPECT_EQ(tuple(a.learner.label_within, a.learner.label_wait, a.learner.default_class, a.learner.max_waiting),
            tuple(7200 * kSecond, kDay, "ok", 18));
  EXPECT_EQ(tuple(a.source.label_topic, a.source.time_unit, a.output.label_answer_topic),
            tuple("l/{device}", TimeUnit::kMilliseconds, "answers"));
}

TEST(Config, ReadsSequenceModelsOverTheirOwnDefaults) {
  using std::tuple;
  const ModelConfig wide = ParseConfig(kWindows + R"(
    inputs = 2000
    label = "y"
    max_steps = 300
    padding = -1
    source.window = "x"
    network = { bidirectional = true, pooling = "max", dense = [16, 8] }
  )",
                                       "")
                               .value()
                               .models.at(0);
  const LearnerOptions& w = wide.learner;
  EXPECT_EQ(
      tuple(w.schema.sequence, w.schema.inputs.at(1999), w.schema.max_steps, w.padding.value(), wide.files.window),
      tuple(true, "1999", 300, -1, "x"));
  EXPECT_EQ(tuple(w.network.bidirectional, w.network.pooling, w.network.dense),
            tuple(true, Pooling::kMax, std::vector{16, 8}));
  EXPECT_EQ(tuple(wide.batch.max_queued, wide.batch.max_size), tuple(223, 223));  // a GiB of such windows

  const ModelConfig plain =
      ParseConfig(kWindows + "inputs = 2000\nlabel = 'y'\nbatch.max_size = 256", "").value().models.at(0);
  EXPECT_EQ(tuple(plain.learner.schema.max_steps, plain.batch.max_queued), tuple(1048, 256));

  const auto words = [](const std::string& more) {
    return ParseConfig(kWords + more, "").value().models.at(0).learner;
  };
  EXPECT_EQ(tuple(words("").schema.sequence, words("").network.vocabulary), tuple(true, 100'000));
  const LearnerOptions n =
      words("sample = 'step'\ncontext = 2\ntop_k = 3\ntraining.negatives = 4\nnetwork.vocabulary = 5");
  EXPECT_EQ(tuple(n.schema.sequence, n.context, n.top_k, n.training.negatives, n.network.vocabulary),
            tuple(false, 2, 3, 4, 5));
}

TEST(Config, RefusesWhatCannotWorkForSequences) {
  const std::string windows = kWindows + "inputs = ['a', 'b']\nlabel = 'y'\n";
  const std::pair<std::string, const char*> cases[] = {
      {kForecast + "network.bidirectional = true", "would read the future"},
      {kForecast + "sample = 'sequence'", "a forecast takes one step"},
      {kForecast + "max_steps = 5", "max_steps: needs sample"},
      {kForecast + "network.pooling = 'max'", "pooling: needs sample"},
      {kForecast + "source.window = 'x'", "window: needs sample"},
      {kWindows + "inputs = 20000", "at most 16384"},
      {windows + "context = 2", "context: does not apply"},
      {windows + "training.window = 1", "window: does not apply"},
      {windows + "calendar = true", "calendar: does not apply"},
      {windows + "output.alert_topic = 'a'", "no anomaly score"},
      {windows + "network.dense = ['wide']", "whole numbers"},
      {windows + "source.format = 'senml'", "cannot carry a window"},
      {windows + "source.format = 'scalar'", "carries one field"},
      {windows + "source.window = 'y'", "shown its answer"},
      {windows + "source = { window = 'x', fields.a = 'c' }", "cannot go with `window`"},
      {kWords + "source.label_topic = 'l'", "does not apply to task = \"next_token\""},
      {kWords + "blend = true", "blend: does not apply"},
      {kWords + "training.scaling = 'none'", "needs `inputs`"},
      {kWords + "tokens = 'ids'", "not both"},
  };
  for (const auto& [text, cause] : cases) EXPECT_THAT(Mistakes(text), HasSubstr(cause)) << text;
}

TEST(Config, AnUnknownKeyGivesItsLineAndTheNearest) {
  EXPECT_EQ(Mistakes(kForecast + "horizen = 2\n[mqt]"),
            "c.toml, line 4: unknown key \"horizen\" in [models.m]; the nearest known key is \"horizon\"\n"
            "c.toml, line 5: unknown key \"mqt\"; the nearest known key is \"mqtt\"");
  EXPECT_THAT(Mistakes(kForecast + "hidden = 2"), HasSubstr("[models.m.network] has this one"));
}

TEST(Config, EachMistakeGivesItsLineAndCause) {
  const std::pair<std::string, const char*> cases[] = {
      {kForecast + "horizon = ", "line 4"},
      {kForecast + "horizon = '2'", "horizon: must be a whole number"},
      {kForecast + "horizon = 4294967297", "horizon: must be less"},
      {kForecast + "horizon = 0", "horizon"},
      {kForecast + "blend = 1", "true or false"},
      {kForecast + "coverage = nan", "finite"},
      {kForecast + "targets = ['c']", "not in inputs"},
      {kForecast + "targets = ['a', 1]", "list of strings"},
      {kForecast + "label = 'y'", "does not apply to task = \"forecast\""},
      {kRegress + "horizon = 2", "does not apply to task = \"regress\""},
      {kRegress + "classes = ['a']", "does not apply"},
      {kForecast + "source = 'x'", "must be a table"},
      {kForecast + "source.format = 'xml'", R"(one of "json", "protobuf")"},
      {kForecast + "source.topic = 'a/#/b'", "only last"},
      {kForecast + "source.qos = 2", "0 or 1"},
      {kForecast + "source.time_zone = 'Mars'", "time_zone"},
      {kForecast + "source.time_format = 'YYYY-MM-DD'", "strptime"},
      {kForecast + "output.topic = 'a/+'", "wildcard"},
      {kForecast + "batch.max_delay = 5", "\"1ms\""},
      {kForecast + "batch.max_size = 0", "max_size"},
      {kForecast + "[models.'a/b']", "a model's name"},
      {kForecast + "[models.n]", "task: is required"},
      {"\n\n[server]\ngrpc = '50051'\n" + kForecast, "HOST:PORT"},
      {"\n\n[server]\nhttp = 'localhost:65536'\n" + kForecast, "HOST:PORT"},
      {"\n\n[server]\nhttp = '127.0.0.1:50051'\n" + kForecast, "must differ"},
      {"\n\n[mqtt]\nurl = 'localhost:1883'\n" + kForecast, "tcp://HOST:PORT"},
  };
  for (const auto& [text, cause] : cases)
    EXPECT_THAT(Mistakes(text), AllOf(HasSubstr("line 4"), HasSubstr(cause))) << text;
  EXPECT_THAT(Mistakes(""), HasSubstr("[models.NAME]"));
  EXPECT_THAT(Message(LoadConfig("/no/such.toml").status()), HasSubstr("cannot read /no/such.toml"));
}

TEST(Config, RefusesOutputThatWouldComeBackIn) {
  const std::string labelled = kRegress + "label = ['y', 'z']\n";
  EXPECT_EQ(Mistakes(kForecast + "source.topic = 'in/{device}'\noutput.topic = 'out/{device}'"), "");
  for (const std::string& text : {
           kForecast + "source.topic = 'in/#'\noutput.topic = 'in/{device}/forecast'",
           kForecast + "source.topic = 'in/{device}'\noutput.alert_topic = '{device}/alert'",
           absl::StrCat(kForecast, "output.topic = 'x/{device}'\n", labelled, "source.label_topic = '+/{device}'"),
           absl::StrCat(kForecast, "source.topic = '+/{device}'\n", labelled, "output.label_answer_topic = 'x/y'"),
       }) {
    EXPECT_THAT(Mistakes(text), HasSubstr("would come back in")) << text;
  }
}

TEST(ChooseModel, TakesTheNamedOrTheOnlyOne) {
  EXPECT_EQ(ChooseModel(ParseConfig(kForecast, "").value(), "").value().learner.schema.model, "m");
  const Config two = ParseConfig(kForecast + kRegress + "label = 'y'", "").value();
  EXPECT_EQ(ChooseModel(two, "r").value().learner.schema.model, "r");
  for (const char* name : {"", "x"}) EXPECT_THAT(Message(ChooseModel(two, name).status()), HasSubstr(R"("m", "r")"));
}

}  // namespace
}  // namespace tidemill
