"""Prints the dashboard as JSON. `./dev format` writes that to tidemill.json, and `./dev lint` checks that it has.

Several workers may export the same model, so each query says how their series combine.
"""

from string import ascii_uppercase

from board_json import board_json
from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as parts

SOURCE = parts.DataSourceRef(type_val="prometheus", uid="${datasource}")
SERVICE = 'instance=~"$instance"'
MODEL = f'{SERVICE}, model="$model"'
DEVICE = 'device=~"$device"'

Panel = stat.Panel | timeseries.Panel


def model(metric: str, *more: str) -> str:
    return f"tidemill_{metric}{{{', '.join([MODEL, *more])}}}"


def service(metric: str) -> str:
    return f"tidemill_{metric}{{{SERVICE}}}"


def rate(series: str) -> str:
    return f"rate({series}[$__rate_interval])"


def over_workers(how: str, series: str, *kept: str) -> str:
    return f"{how} by ({', '.join(kept)}) ({series})" if kept else f"{how}({series})"


def total(series: str, *kept: str) -> str:
    return over_workers("sum", series, *kept)


def total_rate(series: str, *kept: str) -> str:
    return total(rate(series), *kept)


def mean(series: str, *kept: str) -> str:
    return over_workers("avg", series, *kept)


def most(series: str, *kept: str) -> str:
    return over_workers("max", series, *kept)


def quantile(share: float, histogram: str) -> str:
    return f"histogram_quantile({share}, {total_rate(model(histogram + '_bucket'), 'le')})"


def query(expression: str, ref_id: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).ref_id(ref_id)


def steps(first: str, *later: tuple[float, str]) -> dashboard.ThresholdsConfig:
    """Colours, each but the first with the value from which it holds."""
    thresholds = [parts.Threshold(color=first), *(parts.Threshold(value, color) for value, color in later)]
    return dashboard.ThresholdsConfig().mode(parts.ThresholdsMode.ABSOLUTE).steps(thresholds)


def figure(title: str, description: str, expression: str, unit: str = "short") -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .with_target(query(expression, "A").instant())
        .unit(unit)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .thresholds(steps("text"))
        .span(6)
        .height(3)
    )


def yes_or_no(title: str, description: str, series: str) -> stat.Panel:
    states = {"0": parts.ValueMappingResult(text="No"), "1": parts.ValueMappingResult(text="Yes")}
    panel = figure(title, description, over_workers("min", series))
    return panel.mappings([parts.ValueMap(options=states)]).thresholds(steps("red", (1, "green")))


def graph(title: str, description: str, lines: dict[str, str], unit: str = "short") -> timeseries.Panel:
    """`lines` has each query under its legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
        .show_points(styles.VisibilityMode.NEVER)
        .span(8)
        .height(7)
    )
    for ref_id, (name, expression) in zip(ascii_uppercase, lines.items(), strict=False):
        panel.with_target(query(expression, ref_id).legend_format(name).range())
    return panel


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL).group("A")).fill_opacity(40).min(0)


def against_one(panel: timeseries.Panel) -> timeseries.Panel:
    """For ratios to a baseline, with a line where the model stops being the better."""
    line = common.GraphThresholdsStyleConfig().mode(styles.GraphThresholdsStyleMode.DASHED)
    return panel.thresholds(steps("transparent", (1, "red"))).thresholds_style(line).axis_soft_max(1.1).min(0)


def arriving() -> list[Panel]:
    age = f"time() - {most(model('last_sample_timestamp_seconds'))}"
    problems = {
        "request: {{cause}}": total_rate(service("request_errors_total"), "cause"),
        "missing values": total_rate(model("missing_values_total")),
        "results not published": total_rate(service("mqtt_outbox_dropped_total")),
        "results that the broker refused": total_rate(service("mqtt_refused_total")),
    }
    memory = {
        "{{instance}}: in use": service("resident_memory_bytes"),
        "{{instance}}: max_memory": service("max_memory_bytes"),
    }
    room = {"{{instance}}": model("room_for_devices")}
    return [
        yes_or_no("Ready", "Whether every /readyz answers 200. If not, it gives the reason.", service("ready")),
        figure("Samples a second", "Whatever their outcome.", total_rate(model("samples_received_total"))),
        figure("Age of the last sample", "Since it was answered.", age, "s").no_value("None since the start"),
        figure("Devices", "Those that the model keeps state for.", total(model("devices"))),
        stacked(
            graph(
                "Samples a second, by outcome",
                "Only accepted samples change the model.",
                {"{{outcome}}": total_rate(model("samples_total"), "outcome")},
            )
        ).span(12),
        graph("Problems a second", "Requests and results are those of all models.", problems).span(12).min(0),
        graph("Memory", "Of each process, for all its models.", memory, "bytes").span(12).min(0),
        graph("Room for devices", "By max_memory and max_devices. At 0, new ones are refused.", room).span(12).min(0),
    ]


def beating() -> list[Panel]:
    ratios = {"absolute error": mean(model("mae_ratio")), "quantile loss": mean(model("quantile_loss_ratio"))}
    best = {"{{baseline}}": mean(model("best_baseline"), "baseline")}
    targets = {"{{column}}": mean(model("column_mae_ratio"), "column")}
    ahead = {"{{steps}}": mean(model("horizon_mae_ratio"), "steps")}
    held = {"{{steps}}": mean(model("horizon_coverage"), "steps")}
    worst = {"worst": most(model("worst_device_mae_ratio"))}
    seasonal = f"{total(model('seasonal_devices'))} / {total(model('devices'))}"
    refused = f"60 * {total_rate(model('seasons_refused_total'))}"
    plain = "The best of the last value, yesterday and last week. Below 1 the model is the better."
    panels: list[Panel] = [
        figure("Error over the best baseline's", plain, ratios["absolute error"], "none").thresholds(
            steps("green", (1, "red"))
        ),
        figure("Devices with seasons", "Those whose forecasts use their seasons.", seasonal, "percentunit"),
        figure("Seasonal memory", "Of all devices.", total(model("season_bytes")), "bytes"),
        figure("Finer seasons refused a minute", "For lack of memory: see max_memory.", refused),
        against_one(graph("Against the best baseline", plain, ratios)),
        against_one(
            graph("Error by step ahead", "Absolute error over that of the best baseline for those steps.", ahead)
        ),
        against_one(graph("Error by target", "Absolute error over that of the target's best baseline.", targets)),
        against_one(graph("Error of the worst device", "Over its best baseline's. `tidemill status` names it.", worst)),
        graph("Coverage by step ahead", "Intervals aim for 90% by default.", held, "percentunit").min(0).max(1),
        stacked(graph("The best baseline", "The share of workers at which each is the best.", best, "percentunit")),
    ]
    return [panel.no_value("No forecast scored") for panel in panels]


def learning() -> list[Panel]:
    errors = {"model": mean(model("error_ratio")), "{{part}} alone": mean(model("part_error_ratio"), "part")}
    shares = {"within the interval": mean(model("coverage")), "right class": mean(model("accuracy"))}
    training = {
        "samples learnt": total_rate(model("samples_trained_total")),
        "steps": total_rate(model("train_steps_total")),
    }
    alerts = {"alerts": f"60 * {total_rate(model('alerts_total'))}"}
    drift = {"drift": most(model("drift"))}
    return [
        graph("Loss", "Of predictions given before the answers were known.", {"loss": mean(model("loss"))}).min(0),
        against_one(
            graph(
                "Error against the baseline", "For a forecast, the last value. Below 1 the model is the better.", errors
            )
        ),
        graph("Coverage, or accuracy", "Intervals aim for 90% by default.", shares, "percentunit").min(0).max(1),
        graph("Drift", "Recent loss over its long-run level, at the worst worker: about 1 when steady.", drift).min(0),
        graph("Alerts a minute", "Results with an alert.", alerts).min(0),
        graph("Training a second", "Both are 0 while training is paused.", training).min(0),
    ]


def keeping_up() -> list[Panel]:
    latency = {f"p{100 * share:g}": quantile(share, "latency_seconds") for share in (0.5, 0.9, 0.99)}
    waiting = {"in the queue": total(model("queue_depth")), "messages in the journal": total(model("backlog_messages"))}
    batches = {"mean": f"{total_rate(model('batch_size_sum'))} / {total_rate(model('batch_size_count'))}"}
    stages = {"{{stage}}": mean(rate(model("stage_seconds_total", 'stage!="wait"')), "stage")}
    memory = {
        "{{instance}} {{gpu}}: used": service("gpu_memory_used_bytes"),
        "{{instance}} {{gpu}}: total": service("gpu_memory_total_bytes"),
    }
    busy = {"{{instance}} {{gpu}}": service("gpu_utilization_ratio")}
    return [
        graph("Latency", "From a sample joining the queue to its answer.", latency, "s").min(0),
        graph("Waiting", "The journal takes what the queue has no room for.", waiting).min(0),
        graph("Batch size", "Samples in a micro-batch. It grows with the load.", batches).min(0),
        stacked(
            graph("Time by stage", "Of one core for each worker. Rehearsal uses spare time.", stages, "percentunit")
        ),
        graph("GPU memory", "Of each card, by any process.", memory, "bytes").min(0).no_value("No GPU"),
        graph("GPU utilisation", "Of each card, by any process.", busy, "percentunit").min(0).max(1).no_value("No GPU"),
    ]


def predicting() -> list[Panel]:
    def own(metric: str) -> str:
        return most(model(f"device_{metric}", DEVICE, 'column="$column"'))

    def style(color: str, **custom: object) -> list[parts.DynamicConfigValue]:
        fixed = parts.FieldColor(mode=parts.FieldColorModeId.FIXED, fixed_color=color)
        more = [parts.DynamicConfigValue(f"custom.{key}", value) for key, value in custom.items()]
        return [parts.DynamicConfigValue("color", fixed), *more]

    lines = {
        "actual": own("actual"),
        "forecast": own("forecast"),
        "upper": own("forecast_upper"),
        "lower": own("forecast_lower"),
        "prediction": own("prediction"),
        "{{class}}": most(model("device_probability", DEVICE), "class"),
    }
    unset = "Name devices in metric_devices, under [models.NAME.output]"
    return [
        graph("$device", "The value at each scrape, beside what had been forecast for it.", lines, "none")
        .override_by_name("actual", style("text"))
        .override_by_name("forecast", style("blue", lineWidth=2))
        .override_by_name("upper", style("blue", lineWidth=0, fillOpacity=20, fillBelowTo="lower"))
        .override_by_name("lower", style("blue", lineWidth=0))
        .no_value(unset)
        .repeat("device")
        .repeat_direction("h")
        .max_per_row(2)
        .span(24)
        .height(9),
        graph("Anomaly score", "From 0 to 1.", {"{{device}}": most(model("device_anomaly", DEVICE), "device")})
        .min(0)
        .max(1)
        .no_value(unset)
        .span(24),
    ]


def clustered() -> list[Panel]:
    alone = "No cluster"
    owned = f"{total(model('partitions_owned'))} / {most(model('partitions'))}"
    rounds = {
        "merges": f"60 * {total_rate(model('averaging_rounds_total'))}",
        "weights refused": f"60 * {total_rate(model('averaging_refused_total'))}",
    }
    lag = {"{{partition}}": most(model("partition_lag"), "partition")}
    traffic = {"{{direction}}": total_rate(model("averaging_bytes_total"), "direction")}
    panels: list[Panel] = [
        yes_or_no("Connected to NATS", "Whether every worker is.", service("nats_connected")).span(8),
        figure("Workers", "Those that Prometheus can reach.", over_workers("count", model("workers"))).span(8),
        figure("Partitions being read", "By the chosen instances.", owned, "percentunit")
        .thresholds(steps("red", (1, "green")))
        .span(8),
        graph("Lag by partition", "Messages in NATS with no answer yet. A gap means that nobody reads it.", lag).min(0),
        graph("Averaging a minute", "Weights are refused if stale, diverged or of another shape.", rounds).min(0),
        graph("Averaging traffic", "Weights to and from NATS.", traffic, "Bps").min(0),
    ]
    return [panel.no_value(alone) for panel in panels]


def variable(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(parts.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(parts.VariableSort.NATURAL_ASC)
    )


def build() -> dashboard.Dashboard:
    columns = f'{{__name__=~"tidemill_device_(actual|prediction)", {MODEL}}}'
    everything = parts.VariableOption(selected=True, text="All", value="$__all")
    board = (
        dashboard.Dashboard("Tidemill")
        .uid("tidemill")
        .tags(["tidemill"])
        .time("now-5m", "now")
        .refresh("5s")
        .tooltip(parts.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("instance", "tidemill_build_info").multi(True).include_all(True).current(everything))
        .with_variable(variable("model", service("model_info")))
        .with_variable(
            variable("device", model("device_timestamp_seconds")).multi(True).include_all(True).current(everything)
        )
        .with_variable(variable("column", columns))
    )
    rows = {
        "Is data arriving?": arriving(),
        "Do forecasts beat a plain baseline?": beating(),
        "Is the model learning?": learning(),
        "Is it keeping up?": keeping_up(),
        "What does it predict?": predicting(),
        "Is the cluster whole?": clustered(),
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    return board


if __name__ == "__main__":
    print(board_json(build()))
