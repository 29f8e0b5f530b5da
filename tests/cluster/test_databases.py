"""Each worker writes its own results to the one database, and one of them the incidents."""

import pytest
from cluster_rig import SMALL, forecast
from database_rig import drained, minutes
from postgres_rig import Postgres
from rig import wait_for

pytestmark = pytest.mark.cluster

DEVICES = [f"d{number}" for number in range(18)]


def test_workers_share_the_tables_and_a_killed_one_leaves_no_hole(workers):
    with Postgres("fsync=off") as postgres:
        limit = 'alerts = { kinds = ["limit"], limits = { b = { max = 7.5 } } }\n'
        cluster = workers(forecast("sunk", SMALL + limit) + postgres.sink())
        first, second = cluster.start_all(2)
        first.api.ingest(minutes(range(10), DEVICES))
        second.kill()
        postgres.start()
        second = cluster.start(1, 2)
        cluster.wait_until_settled()
        assert all(drained(worker)["written"] > 0 for worker in (first, second))
        assert (postgres.count("actuals"), postgres.count("forecasts")) == (18 * 10 * 2, 18 * 9 * 2)
        wait_for(lambda: postgres.count("incidents") == 18, "the incidents")
        cluster.stop()
