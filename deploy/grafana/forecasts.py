"""Prints the dashboard on a PostgreSQL sink as JSON. `./dev format` writes that to forecasts.json."""

from string import ascii_uppercase

from board_json import board_json
from grafana_foundation_sdk.builders import common, dashboard, table, timeseries
from grafana_foundation_sdk.cog import builder, variants
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as parts

PLUGIN = "grafana-postgresql-datasource"
SOURCE = parts.DataSourceRef(type_val=PLUGIN, uid="${datasource}")


def chosen(variable: str) -> str:
    """A variable's value is its name in hexadecimal, so that no name can be taken for SQL or for a macro."""
    return f"convert_from(decode(${{{variable}:sqlstring}}, 'hex'), 'UTF8')"


MODEL = f"model = {chosen('model')}"
DEVICE = f"{MODEL} AND device = {chosen('device')}"
FORECASTS = f"tidemill.forecasts WHERE {DEVICE} AND target = {chosen('target')}"
ACTUALS = f"tidemill.actuals WHERE {DEVICE} AND input = {chosen('target')}"
NEWEST = f"(SELECT max(issued) FROM {FORECASTS} AND issued <= $__timeTo())"
# Forecasts for the times on show. The bounds on `issued` keep the search to a short part of the key.
SHOWN = (
    f"{FORECASTS} AND $__timeFilter(time) AND issued <= $__timeTo() AND issued >= $__timeFrom()::timestamptz"
    f" - 2 * (SELECT max(time - issued) FROM {FORECASTS} AND issued = {NEWEST})"
)
ACTUAL = f"SELECT time, value AS actual FROM {ACTUALS} AND $__timeFilter(time) ORDER BY time"


class Sql(builder.Builder[variants.Dataquery]):
    """The SDK has no builder for this data source."""

    def __init__(self, sql: str, ref_id: str = "A", form: str = "table") -> None:
        self.fields = {"refId": ref_id, "rawSql": sql, "format": form}

    def build(self) -> variants.Dataquery:
        return UnknownDataquery({**self.fields, "datasource": SOURCE, "editorMode": "code", "rawQuery": True})


def style(colour: str, **custom: object) -> list[parts.DynamicConfigValue]:
    fixed = parts.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
    return [fixed, *(parts.DynamicConfigValue(f"custom.{key}", value) for key, value in custom.items())]


def graph(title: str, description: str, *queries: str) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
        .span(24)
        .height(9)
    )
    for ref_id, sql in zip(ascii_uppercase, queries, strict=False):
        panel.with_target(Sql(sql, ref_id, "time_series"))
    return panel


def beside_actual(title: str, description: str, forecast: str) -> timeseries.Panel:
    return (
        graph(title, description, ACTUAL, forecast)
        .override_by_name("actual", style("text"))
        .override_by_name("forecast", style("blue", lineWidth=2))
        .override_by_name("upper", style("blue", lineWidth=0, fillOpacity=20, fillBelowTo="lower"))
        .override_by_name("lower", style("blue", lineWidth=0))
    )


def listing(title: str, description: str, sql: str) -> table.Panel:
    return table.Panel().title(title).description(description).datasource(SOURCE).with_target(Sql(sql)).height(9)


def panels() -> list[timeseries.Panel | table.Panel]:
    band = "time, value AS forecast, lower, upper"
    # A forecast's time falls between two samples unless the device keeps exact time.
    met = (
        f"SELECT f.step, abs(a.value - f.value) AS error, a.value BETWEEN f.lower AND f.upper AS inside"
        f" FROM (SELECT *, (time - issued) / step / 2 AS slack FROM {SHOWN}) f,"
        f" LATERAL (SELECT value FROM {ACTUALS} AND time BETWEEN f.time - f.slack AND f.time + f.slack"
        " ORDER BY abs(extract(epoch FROM time - f.time)) LIMIT 1) a"
    )
    return [
        beside_actual(
            "${target:text} of ${device:text}: the newest forecast",
            "The last forecast that was issued before the end of the time range.",
            f"SELECT {band} FROM {FORECASTS} AND issued = {NEWEST} ORDER BY time",
        ),
        beside_actual(
            "Past forecasts, $steps or more steps ahead",
            "For each time, the last forecast that was made at least that many steps before it.",
            f"SELECT DISTINCT ON (time) {band} FROM {SHOWN} AND step >= ${{steps:sqlstring}}::int"
            " ORDER BY time, issued DESC",
        ),
        graph(
            "Quantiles of the newest forecast",
            "One line for each of the model's quantiles.",
            f"SELECT time, key AS metric, q.value::float8 AS value FROM (SELECT time, quantiles FROM {FORECASTS}"
            f" AND issued = {NEWEST}) f, jsonb_each_text(quantiles) q ORDER BY time",
        )
        .no_value("The model has no quantiles")
        .span(12),
        graph(
            "Anomaly score",
            "Of the device's samples, from 0 to 1.",
            f"SELECT time, anomaly FROM {ACTUALS} AND $__timeFilter(time) ORDER BY time",
        )
        .min(0)
        .max(1)
        .span(12),
        listing(
            "Error by step ahead",
            "Over the forecasts in the time range whose actual values have come.",
            'SELECT step, avg(error) AS "mean absolute error", round(100 * avg(inside::int), 1) AS "% in the interval",'
            f" count(*) AS forecasts FROM ({met}) met GROUP BY step ORDER BY step",
        ).span(8),
        listing(
            "Incidents",
            "Those of the device, and outages of the whole fleet, that were open within the time range.",
            f"SELECT opened, resolved, kind, input, summary FROM tidemill.incidents WHERE {MODEL}"
            f" AND (device = {chosen('device')} OR device IS NULL) AND opened <= $__timeTo()"
            " AND (resolved IS NULL OR resolved >= $__timeFrom()) ORDER BY opened DESC LIMIT 1000",
        ).span(16),
    ]


def names(column: str, within: str = "true") -> dashboard.QueryVariable:
    """It steps through the key from one name to the next, where DISTINCT would read every row."""
    first = f"SELECT min({column}) FROM tidemill.forecasts WHERE {within}"
    sql = (
        f"WITH RECURSIVE names(name) AS ({first} UNION ALL SELECT ({first} AND {column} > name) FROM names"
        " WHERE name IS NOT NULL) SELECT name AS __text, encode(convert_to(name, 'UTF8'), 'hex') AS __value"
        " FROM names WHERE name IS NOT NULL"
    )
    variable = dashboard.QueryVariable(column).label(column.capitalize()).datasource(SOURCE).query(sql)
    return variable.refresh(parts.VariableRefresh.ON_DASHBOARD_LOAD)


def build() -> dashboard.Dashboard:
    one = parts.VariableOption(selected=True, text="1", value="1")
    board = (
        dashboard.Dashboard("Tidemill forecasts")
        .uid("tidemill-forecasts")
        .tags(["tidemill"])
        .time("now-2d", "now+1d")
        .refresh("1m")
        .tooltip(parts.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type(PLUGIN))
        .with_variable(names("model"))
        .with_variable(names("device", MODEL))
        .with_variable(names("target", DEVICE))
        .with_variable(dashboard.TextBoxVariable("steps").label("Steps ahead").default_value("1").current(one))
    )
    for panel in panels():
        board.with_panel(panel)
    return board


if __name__ == "__main__":
    print(board_json(build()))
