"""The way of docs/getting-started/first-model.md, with that page's own tables, query and request."""

import json
import re
import tomllib
from datetime import datetime, timedelta

from api_rig import HttpApi
from database_rig import drained
from incident_rig import Alertmanager, Hook
from reload_rig import edit
from rig import ROOT, tidemill, wait_for

GUIDE = (ROOT / "docs/getting-started/first-model.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S)


def test_the_guide_leads_from_a_history_to_postgresql_alertmanager_and_a_broker(postgres, serve, broker, tmp_path):
    model, database, pager, live = blocks("toml")
    history, start = tmp_path / "history.csv", datetime.fromisoformat("2024-02-11")
    rows = [
        f"{start + timedelta(minutes=15 * step):%Y-%m-%d %H:%M},{device},{60 + step % 7 / 2},{12 + step % 5 / 4}\n"
        for step in range(21)
        for device in ("b7", "b8")
    ]
    history.write_text(blocks("csv")[0].splitlines(keepends=True)[0] + "".join(rows))
    draft = tidemill("init", history, "--model", "boiler").stdout
    draft = re.sub(r"(?m)^# horizon = .*", "horizon = 96", draft).replace("# time_zone =", "time_zone =")
    assert tomllib.loads(draft) == tomllib.loads(model)

    (tmp_path / "db-password").write_text("secret\n")
    database = database.replace("postgresql://tidemill@localhost/tidemill", postgres.url())
    service = serve(draft + database)
    send = ["send", history, "--config", service.config, "--output", "/dev/null"]
    assert "not written to a database" not in service.run(*send).stderr
    drained(service)
    assert len(postgres.rows(blocks("sql")[0].strip(";\n"))) == 2 * 2 * 96
    assert "not written to a database" in service.run(*send).stderr

    with Hook() as hook, Alertmanager(tmp_path, hook) as manager:
        manager.start()
        edit(service, "", pager.replace("http://127.0.0.1:9093", manager.url))
        service.run("reload")
        body, path = re.search(r"curl --json '(.*)' \S+/api/v1(\S+)", GUIDE).groups()
        assert HttpApi(service).send("POST", path, body)[1]["results"][0]["outcome"] == "accepted"
        wait_for(lambda: "b7" in manager.firing(), "the alert")
    service.stop()

    topic = re.search(r'`(topic = ".*?")`', GUIDE)[1]
    service = serve(f"{draft}{topic}\n{database}{live.replace('tcp://127.0.0.1:1883', broker.url)}")
    client = broker.client("tidemill/boiler/#")
    client.publish("plant/b8/data", json.dumps({"ts": "2024-02-11T05:15:00+01:00", "temp": 61.5, "flow": 12.1}))
    assert len(client.take(1)[0]["forecast"]["temp"]["value"]) == 96
