"""A fleet's day-ahead forecasts from Chronos-2, which is downloaded from Hugging Face at its first use."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from fleets import LEVELS, Case, Fleet, Forecasts

MODEL = "amazon/chronos-2"
CONTEXT = 2048  # rows
BATCH = 16


@cache
def pipeline() -> Any:
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(MODEL, device_map="cpu")


def question(fleet: Fleet, case: Case) -> dict[str, Any]:
    """The target's own past, and the columns that are known ahead up to the end of the forecast."""
    import numpy

    def cut(column: str, start: int, stop: int) -> Any:
        return numpy.array(fleet.series[case.device, column][max(0, start) : stop], dtype=numpy.float32)

    now, known = case.origin + 1, fleet.layout.known
    return {
        "target": cut(case.target, now - CONTEXT, now),
        "past_covariates": {column: cut(column, now - CONTEXT, now) for column in known},
        "future_covariates": {column: cut(column, now, now + fleet.layout.day) for column in known},
    }


def forecast(fleet: Fleet, cases: Sequence[Case]) -> Forecasts:
    made = {}
    for first in range(0, len(cases), BATCH):
        batch = cases[first : first + BATCH]
        answers, _ = pipeline().predict_quantiles(
            [question(fleet, case) for case in batch], prediction_length=fleet.layout.day, quantile_levels=list(LEVELS)
        )
        for case, answer in zip(batch, answers, strict=True):
            made[case] = answer[0].T.tolist()  # from [1, steps, levels]
    return made
