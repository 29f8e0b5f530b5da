"""`send_ahead`, and the what-if of `predict`."""

import pandas as pd
import pytest
from ahead_rig import HORIZON, MODEL, NOW, coming, coming_json, forecast, holds, load, teach, time_of
from python_rig import tidemill
from rig import FORECAST

TIMES = pd.to_datetime([time_of(hour) for hour in range(NOW, NOW + HORIZON)], unit="s", utc=True)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_every_kind_of_table_means_the_same(serve):
    service = teach(serve(MODEL), "de")
    dear = forecast(service, what_if=coming(4))
    reissued = [row | {"issued": time_of(issue)} for issue, value in ((2, 4), (1, 0)) for row in coming_json(value)]
    with tidemill.Client(service.grpc) as client:
        assert client.schema.known_ahead == ("price", "temp")
        for table in (
            coming_json(4),
            reissued,
            [{key.title(): value for key, value in row.items()} for row in reissued],
            pd.DataFrame({"price": 4}, index=TIMES),
            pd.DataFrame({" Price": 4, "temp": None}, index=TIMES),
            pd.DataFrame({"time": TIMES, "price": 4.0, "temp": None}),
            [row | {"device": device} for device, value in (("d", 4), (None, 0)) for row in coming_json(value)],
        ):
            client.send_ahead(coming_json(1), device="d")
            assert client.predict("d", what_if=table).forecast["load"].value == dear
            assert client.predict("d").forecast["load"].value != dear
            assert client.send_ahead(table, device="d") == len(table)
            assert client.predict("d").forecast["load"].value == dear
        assert client.send_ahead([[3]] * HORIZON, columns=["price"], time=TIMES) == HORIZON
        assert forecast(service, "e") == forecast(service, "e", what_if=coming(3))

        history = [{"time": time_of(hour), "load": load(hour)} for hour in range(NOW)]
        low, high = (client.predict(history=history, what_if=coming_json(value)) for value in (0, 4))
        assert low.forecast["load"].value[0] < high.forecast["load"].value[0]


def test_a_table_that_cannot_be_read_is_not_sent(serve):
    service = serve(MODEL + FORECAST.replace("models.m", "models.plain").replace("out/", "plain/"))
    good = coming_json(1)
    with tidemill.Client(service.grpc, model="m") as client:
        for table, cause in (
            (pd.DataFrame({"prize": 4}, index=TIMES), "none of the columns"),
            ([{"time": time_of(0), "prize": 4}], "price"),
            ([*good, {"price": 1}], "time is missing"),
            ([*good, {"time": "soon", "price": 1}], "soon"),
            ([*good, {"time": time_of(0), "price": "1,5"}], "1,5"),
            ([*good, {"time": time_of(0), "price": "dear"}], "dear"),
            ([*good, *coming_json(2)], "as 1.0 and 2.0"),
            ([{"time": time_of(0), "Price": 1, "PRICE": 2}], "'Price' or 'PRICE'"),
            ([{"device": "d", "time": time_of(hour), "price": 1} for hour in range(16385)], "keeps 16384"),
        ):
            with pytest.raises(ValueError, match=cause):
                client.send_ahead(table)
        with pytest.raises(ValueError, match="no rows of 'd'"):
            client.predict("d", what_if=[good[0] | {"device": "e"}])
        assert client.status()["models"][0]["known_ahead"] == {"taken": 0, "rejected": 0}

        client.send_ahead([{"time": time_of(hour), "price": 1} for hour in range(16384)], device="d")
        with pytest.raises(tidemill.RequestError, match="1 rows were rejected"):
            client.send_ahead([{"time": time_of(20000), "price": 1}], device="d")
    with tidemill.Client(service.grpc, model="plain") as client, pytest.raises(ValueError, match="no `known_ahead`"):
        client.send_ahead(good)


def test_a_column_that_is_not_used_is_named(serve):
    service = teach(serve(MODEL))
    with tidemill.Client(service.grpc) as client:
        frame = pd.DataFrame({"time": TIMES, "price": 4, "meter": "d"})
        for table in (frame, frame.to_dict("records"), frame.set_index("meter"), frame.itertuples()):
            with pytest.warns(UserWarning, match=r"\['meter'\] is not used"):
                client.send_ahead(table)
        with pytest.warns(UserWarning, match="tmp"):
            client.predict("d", what_if=pd.DataFrame({"price": 4, "tmp": 1}, index=TIMES))
        with pytest.warns(UserWarning, match="meter"), pytest.raises(ValueError, match="two rows with no device"):
            client.predict("d", what_if=pd.concat([frame, frame.assign(meter="e", price=1)]))


def test_a_device_takes_its_own_rows_and_those_with_none(serve):
    service = teach(serve(MODEL))
    own, plain, other = ([row | {"device": who} for row in coming_json(n)] for n, who in enumerate(("d", None, "e")))
    with tidemill.Client(service.grpc) as client:
        assert client.send_ahead(own + plain + other, device="d") == 2 * HORIZON
        assert holds(service, "d", 0) and service.model()["devices"] == 1
        assert client.send_ahead(plain, device=["d"] * HORIZON) == HORIZON
        assert holds(service, "d", 1)
        for device, cause in (("d", "no rows of 'd'"), (["d"] * HORIZON, "is of 'e'"), ("price", "column's name")):
            with pytest.raises(ValueError, match=cause):
                client.send_ahead(other, device=device)
