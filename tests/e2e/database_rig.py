"""InfluxDB and VictoriaMetrics on loopback, and what the tests of database sinks share."""

import json
import subprocess
import urllib.parse

from rig import free_port, http_get, listening, wait_for

START = 1_700_000_040  # a whole minute
ODD = ['o\'brien "7"', "tab\tline\nend\\", "a,b=c d", "$__timeTo() é; DROP TABLE x --", "50%25 of 9%"]


def forecaster(more="", horizon=3, name="m"):
    keys = 'task = "forecast"\nbackend = "cpu"\ninputs = ["a", "b"]\nnetwork = { hidden = 8 }\nseasons = false\n'
    return f"[models.{name}]\n{keys}horizon = {horizon}\ntraining = {{ rehearsal = 1 }}\n{more}\n"


def minutes(steps, devices=("d",), start=START):
    """Samples as gRPC takes them."""
    return [
        {"device": device, "time_unix_nano": (start + 60 * step) * 10**9, "values": [20 + step % 7 / 3, step]}
        for step in steps
        for device in devices
    ]


def sink(service, name="db"):
    return next(each for each in service.ask("status")["sinks"] if each["name"] == name)


def drained(service, name="db"):
    wait_for(lambda: service.metric("sink_rows_waiting", sink=name) == 0, f"the sink {name} to catch up")
    return sink(service, name)


def failure(service, words, name="db"):
    wait_for(lambda: words in sink(service, name)["failure"], f"the sink {name} to say {words}")


class LineServer:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or listening(self.port), "the database")
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def get(self, path, method="GET", **query):
        status, text = http_get(f"{self.url}{path}?{urllib.parse.urlencode(query)}", method)
        assert status == 200, text
        return text

    def sink(self, more="", name="db"):
        return f'[sinks.{name}]\ntype = "influx"\nurl = "{self.url}"\n{more}\n'


class InfluxDb(LineServer):
    """It wants the user `admin` with the password `secret`, once `admit` has made them."""

    def command(self):
        (self.folder / "influxdb.conf").write_text(
            f'reporting-enabled = false\nreporting-disabled = true\nbind-address = "127.0.0.1:{free_port()}"\n'
            '[meta]\ndir = "meta"\n[data]\ndir = "data"\nwal-dir = "wal"\n[monitor]\nstore-enabled = false\n'
            f'[http]\nbind-address = "127.0.0.1:{self.port}"\nauth-enabled = true\n'
        )
        return ["influxd", "-config", "influxdb.conf"]

    def admit(self):
        self.get("/query", "POST", q="CREATE USER admin WITH PASSWORD 'secret' WITH ALL PRIVILEGES")

    def rows(self, query, database=""):
        text = self.get("/query", "POST", q=query, db=database, u="admin", p="secret", epoch="ns")
        (result,) = json.loads(text)["results"]
        assert "error" not in result, result
        return [
            dict(zip(each["columns"], row, strict=True)) for each in result.get("series", []) for row in each["values"]
        ]


class VictoriaMetrics(LineServer):
    def command(self):
        flags = ["-storageDataPath=data", "-retentionPeriod=100y", "-dedup.minScrapeInterval=1ms"]
        return ["victoria-metrics", f"-httpListenAddr=127.0.0.1:{self.port}", *flags]

    def series(self, name):
        self.get("/internal/force_flush")
        return [json.loads(line) for line in self.get("/api/v1/export", **{"match[]": name}).split("\n") if line]
