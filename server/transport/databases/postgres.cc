// The tables in PostgreSQL, which docs/how-to/databases.md describes, and how rows get into them.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/json_text.h"
#include "transport/databases/copy_rows.h"
#include "transport/databases/database.h"
#include "transport/databases/postgres_session.h"

namespace tidemill {
namespace {

struct PostgresTable {
  const char* name;
  const char* key;
  const char* definition;
};

// A hypertable's key must have its time in it. Keys compare as bytes, which is quicker than by a language's rules.
constexpr std::array<PostgresTable, 4> kPostgresTables = {{
    {"forecasts", "model, device, target, issued, time",
     R"(model text COLLATE "C", device text COLLATE "C", target text COLLATE "C", issued timestamptz, time timestamptz,
        step integer NOT NULL, value float8 NOT NULL, lower float8, upper float8, quantiles jsonb)"},
    {"actuals", "model, device, input, time",
     R"(model text COLLATE "C", device text COLLATE "C", input text COLLATE "C", time timestamptz,
        value float8 NOT NULL, anomaly float8)"},
    {"predictions", "model, device, time, id, output",
     R"(model text COLLATE "C", device text COLLATE "C", time timestamptz, id text COLLATE "C", output text COLLATE "C",
        value float8 NOT NULL, chosen boolean)"},
    {"incidents", "model, incident",
     R"(model text COLLATE "C", incident text COLLATE "C", device text COLLATE "C", kind text NOT NULL, input text,
        state text NOT NULL, started timestamptz, opened timestamptz, resolved timestamptz, value float8,
        expected float8, lower float8, upper float8, score float8, forecast_time timestamptz, probability float8,
        summary text, resolution text)"},
}};

// Rows that have a table's key and then `columns`. Any other column of a row that is there stays as it is.
struct PostgresLoad {
  const PostgresTable& table;
  const char* columns;
  CopyRows rows;
};

// Once a key was taken, more are likely to be, and each attempt at a plain COPY costs the server an error.
constexpr Nanos kMergeAfterRepeat = 10 * kSecond;

class Postgres final : public Database {
 public:
  Postgres(PostgresSession session, const SinkOptions& options)
      : session_(std::move(session)),
        schema_(options.schema),
        quoted_schema_(absl::StrCat("\"", absl::StrReplaceAll(schema_, {{"\"", "\"\""}}), "\"")),
        // The server gives up too, or a lock there would gather the connections that were abandoned.
        begin_(absl::StrCat("BEGIN; SET LOCAL statement_timeout = ", options.timeout / kMillisecond)) {}

  void Add(const ActualRow& row) override {
    actuals_.rows.Row(6).Text(row.model).Text(row.device).Text(row.input).Time(row.time);
    actuals_.rows.Double(row.value).Double(row.anomaly);
  }

  void Add(const ForecastRow& row) override {
    CopyRows& out = forecasts_.rows;
    out.Row(10).Text(row.model).Text(row.device).Text(row.target).Time(row.issued).Time(row.time);
    out.Integer(row.step).Double(row.value).Double(row.lower).Double(row.upper);
    json_ = "{";
    for (size_t i = 0; i < row.levels.size(); ++i) {
      AppendJsonKey(row.levels[i], json_);
      AppendJsonNumber(row.quantiles[i], json_);
    }
    row.levels.empty() ? out.Null() : out.Jsonb(json_ += '}');
  }

  void Add(const OutputRow& row) override {
    using enum OutputRow::Choice;
    CopyRows& out = predictions_.rows;
    out.Row(7).Text(row.model).Text(row.device).Time(row.time).Text(row.id).Text(row.output).Double(row.value);
    row.choice == kDoesNotApply ? out.Null() : out.Truth(row.choice == kChosen);
  }

  void Add(std::string_view model, const Incident& record) override {
    CopyRows& out = record.open ? openings_.rows.Row(18) : resolutions_.rows.Row(9);
    out.Text(model).Text(record.id).TextOrNull(record.device).Text(Name(record.kind)).TextOrNull(record.input);
    out.Text(record.open ? "open" : "resolved").Time(record.started).Time(record.time).Text(record.summary);
    if (!record.open) return;
    out.Double(record.value).Double(record.expected).Double(record.lower).Double(record.upper).Double(record.score);
    out.Time(record.forecast_time).Double(record.probability).Null().Null();
  }

  Written Send(const std::function<bool()>& cancelled) override {
    std::vector<PostgresLoad*> loads = {&forecasts_, &actuals_, &predictions_, &openings_, &resolutions_};
    std::erase_if(loads, [](const PostgresLoad* load) { return load->rows.empty(); });
    for (PostgresLoad* load : loads) load->rows.End();
    const absl::Status sent = Transact(loads, cancelled);
    for (PostgresLoad* load : loads) load->rows.Clear();
    if (sent.ok()) return {};
    if (absl::IsUnavailable(sent)) return {Written::Outcome::kAway, Message(sent)};
    return {Written::Outcome::kRefused, "PostgreSQL refuses a row", ": " + Message(sent)};
  }

 private:
  using Cancelled = PostgresSession::Cancelled;

  std::string NameOf(const PostgresTable& table) const { return absl::StrCat(quoted_schema_, ".", table.name); }

  // It asks first, since even CREATE IF NOT EXISTS needs the right to create. The lock keeps workers apart.
  absl::Status MakeTables(const Cancelled& cancelled) {
    constexpr char kTables[] =
        "SELECT c.relname FROM pg_catalog.pg_namespace n LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid "
        "WHERE n.nspname = $1";
    TIDEMILL_ASSIGN_OR_RETURN(const std::vector<std::string> found, session_.Ask(kTables, schema_, cancelled));
    std::string statements = found.empty() ? "; CREATE SCHEMA IF NOT EXISTS " + quoted_schema_ : "";
    for (const PostgresTable& table : kPostgresTables) {
      if (std::ranges::count(found, table.name) > 0) continue;
      absl::StrAppend(&statements, "; CREATE TABLE IF NOT EXISTS ", NameOf(table), " (", table.definition,
                      ", PRIMARY KEY (", table.key, "))");
    }
    if (statements.empty()) return absl::OkStatus();
    return session_.Run(
        absl::StrCat(begin_, "; SELECT pg_advisory_xact_lock(8388346167743704172)", statements, "; COMMIT"), cancelled);
  }

  absl::Status Connect(const Cancelled& cancelled) {
    TIDEMILL_RETURN_IF_ERROR(session_.Connect(cancelled));
    const absl::Status made = MakeTables(cancelled);
    if (made.ok()) return absl::OkStatus();
    session_.Disconnect();
    return absl::UnavailableError(absl::StrCat("cannot create its tables: ", made.message()));
  }

  absl::Status Transact(const std::vector<PostgresLoad*>& loads, const Cancelled& cancelled) {
    if (!session_.connected()) TIDEMILL_RETURN_IF_ERROR(Connect(cancelled));
    if (loads.empty()) return absl::OkStatus();
    if (SteadyTime() >= merge_until_ && openings_.rows.empty() && resolutions_.rows.empty()) {
      absl::Status copied = Attempt(loads, /*merge=*/false, cancelled);
      if (!absl::IsAlreadyExists(copied)) return copied;
      merge_until_ = SteadyTime() + kMergeAfterRepeat;
    }
    return Attempt(loads, /*merge=*/true, cancelled);
  }

  absl::Status Attempt(const std::vector<PostgresLoad*>& loads, bool merge, const Cancelled& cancelled) {
    absl::Status status = session_.Run(begin_, cancelled);
    for (const PostgresLoad* load : loads) {
      if (status.ok()) status = merge ? Merge(*load, cancelled) : CopyInto(NameOf(load->table), *load, cancelled);
    }
    if (status.ok()) status = session_.Run("COMMIT", cancelled);
    if (!status.ok() && session_.connected()) TIDEMILL_RETURN_IF_ERROR(session_.Run("ROLLBACK", cancelled));
    return status;
  }

  absl::Status CopyInto(const std::string& table, const PostgresLoad& load, const Cancelled& cancelled) {
    return session_.Copy(
        absl::StrCat("COPY ", table, " (", load.table.key, ", ", load.columns, ") FROM STDIN (FORMAT binary)"),
        load.rows.data(), cancelled);
  }

  // COPY cannot replace a row, so the rows go by way of a temporary table. That ends with the transaction, as a pooler
  // needs. Of two rows with one key, the later has the higher ctid.
  absl::Status Merge(const PostgresLoad& load, const Cancelled& cancelled) {
    const std::string table = NameOf(load.table), key = load.table.key, all = absl::StrCat(key, ", ", load.columns);
    const auto replace = [](std::string* out, absl::string_view column) {
      absl::StrAppend(out, column, " = excluded.", column);
    };
    TIDEMILL_RETURN_IF_ERROR(session_.Run(
        absl::StrCat("CREATE TEMPORARY TABLE tidemill_new AS SELECT ", all, " FROM ", table, " WITH NO DATA"),
        cancelled));
    TIDEMILL_RETURN_IF_ERROR(CopyInto("pg_temp.tidemill_new", load, cancelled));
    return session_.Run(
        absl::StrCat("INSERT INTO ", table, " (", all, ") SELECT DISTINCT ON (", key, ") ", all,
                     " FROM pg_temp.tidemill_new ORDER BY ", key, ", ctid DESC ON CONFLICT (", key, ") DO UPDATE SET ",
                     absl::StrJoin(absl::StrSplit(load.columns, ", "), ", ", replace),
                     "; DROP TABLE pg_temp.tidemill_new"),
        cancelled);
  }

  PostgresSession session_;
  const std::string schema_, quoted_schema_, begin_;
  PostgresLoad forecasts_{kPostgresTables[0], "step, value, lower, upper, quantiles"};
  PostgresLoad actuals_{kPostgresTables[1], "value, anomaly"};
  PostgresLoad predictions_{kPostgresTables[2], "value, chosen"};
  PostgresLoad openings_{kPostgresTables[3],
                         "device, kind, input, state, started, opened, summary, value, expected, lower, upper, score, "
                         "forecast_time, probability, resolved, resolution"};
  PostgresLoad resolutions_{kPostgresTables[3], "device, kind, input, state, started, resolved, resolution"};
  std::string json_;
  Nanos merge_until_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> MakePostgres(const SinkOptions& options) {
  absl::StatusOr<PostgresSession> session = PostgresSession::Create(options);
  if (session.ok()) return std::make_unique<Postgres>(*std::move(session), options);
  return absl::InvalidArgumentError(absl::StrCat("the sink ", Quoted(options.name), ": ", session.status().message()));
}

}  // namespace tidemill
