"""A load that follows a random price, so that only a model that is told the price can forecast it."""

import random

START, HOUR, HORIZON = 1_700_002_800, 3600, 4
NOW = 300  # the hours of history that a model is taught
KEYS = f"""task = "forecast"
backend = "cpu"
threads = 1
inputs = ["load"]
known_ahead = ["price", "temp"]
horizon = {HORIZON}
network = {{ hidden = 8 }}
training = {{ rehearsal = 1, rehearsal_buffer = 16, shed = false }}
"""
HISTORY = 'history = { device = "device", time = "time" }\n'


def with_ahead_topic(name, ahead_topic):
    return (
        f"[models.{name}]\n{KEYS}{HISTORY}"
        f'source = {{ topic = "{name}/in/{{device}}", ahead_topic = "{name}/{ahead_topic}", time = "time" }}\n'
        f'output = {{ topic = "out/{name}/{{device}}", qos = 1 }}\n'
    )


MODEL = with_ahead_topic("m", "prices/{device}")


def time_of(hour):
    return START + HOUR * hour


def price(hour):
    return round(random.Random(hour).uniform(0, 4), 2)


def load(hour):
    return round(50 + 10 * price(hour) + random.Random(-hour).gauss(0, 0.1), 2)


def prices(hours, device="", value=None):
    """As gRPC takes them: the true ones, or else `value` throughout."""
    rows = [
        {"device": device, "time_unix_nano": time_of(hour) * 10**9, "values": [price(hour) if value is None else value]}
        for hour in hours
    ]
    return {"columns": ["price"], "rows": rows}


def coming(value, device=""):
    """One price for all of the forecast that follows the history."""
    return prices(range(NOW, NOW + HORIZON), device, value)


def coming_json(value):
    return [{"time": time_of(hour), "price": value} for hour in range(NOW, NOW + HORIZON)]


def give(service, known):
    return service.api.call("SetKnownAhead", {"known_ahead": known})


def send_loads(service, hours, devices=("d",)):
    samples = [
        {"device": device, "time_unix_nano": time_of(hour) * 10**9, "values": [load(hour)]}
        for hour in hours
        for device in devices
    ]
    return service.api.ingest(samples, columns=["load"])


def teach(service, devices=("d",)):
    assert give(service, prices(range(NOW))).taken == NOW
    send_loads(service, range(NOW), devices)
    return service


def forecast(service, device="d", **request):
    return list(service.api.call("Predict", {"device": device, **request}).result.forecast)


def holds(service, device, value):
    """Whether the device's coming price is `value`: a what-if of that changes nothing, and one of another does."""
    same, other = (forecast(service, device, what_if=coming(each)) for each in (value, value + 1))
    return forecast(service, device) == same != other
