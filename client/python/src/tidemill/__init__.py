"""A client of Tidemill, the service that learns from live device streams while it answers. Start with `Client`."""

from ._batches import TopTokens, Trained
from ._client import Client
from ._errors import AccessError, NotFoundError, RequestError, ServiceError, UnavailableError
from ._fleet import Device
from ._incidents import Incident, Remark, Silence
from ._keras import from_keras
from ._results import Forecast, LabelAnswer, NextToken, Outcome, Result, Results, Row, Schema
from ._stream import Stream
from ._watch import Watch

__version__ = "0.1.0"

__all__ = [
    "AccessError",
    "Client",
    "Device",
    "Forecast",
    "Incident",
    "LabelAnswer",
    "NextToken",
    "NotFoundError",
    "Outcome",
    "Remark",
    "RequestError",
    "Result",
    "Results",
    "Row",
    "Schema",
    "ServiceError",
    "Silence",
    "Stream",
    "TopTokens",
    "Trained",
    "UnavailableError",
    "Watch",
    "from_keras",
]
