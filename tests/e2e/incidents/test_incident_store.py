"""Listing and acting on incidents, and what crashes, rollbacks and bounds do to them."""

import re
import shutil
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from incident_rig import COOL, HOT, flashes, limited, listed, receiver, states, wait_until_delivered
from python_rig import tidemill as python
from rig import ROOT, json_lines, tidemill, wait_for

SERVICE = "tidemill.v1.IncidentService"


def test_incidents_are_listed_by_filters_and_in_pages(serve, plant):
    service = serve(limited())
    assert service.run("incidents").stdout == "no incidents\n"
    plant.send(service, HOT, "pump-1", "pump-2", "fan")
    plant.send(service, COOL, "pump-1")
    plant.send(service, HOT, "pump-1")
    everything = [("pump-1", "resolved"), ("pump-2", "open"), ("fan", "open"), ("pump-1", "open")]
    assert states(service) == everything
    assert states(service, "--state", "resolved") == states(service, "--pattern", "*1", "--until", "1700000180")
    assert states(service, "--state", "open", "--pattern", "pump-?") == [("pump-2", "open"), ("pump-1", "open")]
    assert states(service, "--since", "2023-11-14T22:16:20Z") == states(service, "--count", "1") == everything[3:]
    assert states(service, "--since", "1h") == states(service, "--pattern", "pump") == []
    assert service.run("incidents", "--kind", "stuck").stdout == "no incidents\n"
    first = listed(service)[-1]
    assert [first[key] for key in ("model", "input", "value", "upper", "lower")] == ["m", "a", HOT, 90, None]
    assert (first["time"], first["resolved"]) == ("2023-11-14T22:14:20Z", "2023-11-14T22:15:20Z")
    assert listed(service, first["incident"]) == [first]

    page = service.api.call("ListIncidents", {"page_size": 3}, SERVICE)
    plant.send(service, HOT, "newer")
    rest = service.api.call("ListIncidents", {"page_size": 1, "page_token": page.next_page_token}, SERVICE)
    assert [each.device for each in [*page.incidents, *rest.incidents]] == [device for device, _ in everything[::-1]]
    assert rest.next_page_token == ""
    assert "4 open, of which 4 unacknowledged and 0 silenced; 5 stored" in service.run("status").stdout


def test_wrong_requests_say_what_is_wrong(serve):
    service = serve(limited())
    for args, code, words in [
        (["incidents", "--kind", "fire"], 2, "the kinds are anomaly"),
        (["incidents", "--since", "teatime"], 2, "neither a time"),
        (["incidents", "x"], 1, "no such incident"),
        (["acknowledge", "x"], 1, 'no incident "x"'),
        (["mark-false", "x"], 1, 'no incident "x"'),
        (["acknowledge", "x", "--note", "n" * 1025], 2, "up to 1024"),
        (["silence", "", "--for", "1h"], 2, "* means all"),
        (["silence", "*", "--for", "0s"], 2, "must last"),
        (["silence", "*", "--for", "367d"], 2, "366 days"),
        (["silence", "*", "--for", "soon"], 2, "--for"),
        (["unsilence", "x"], 1, 'no silence "x"'),
    ]:
        assert words in service.run(*args, code=code).stderr
    for method, request in [
        ("ListIncidents", {"page_size": 1001}),
        ("ListIncidents", {"page_token": "next"}),
        ("ListIncidents", {"state": 7}),
        ("AddSilence", {"devices": "*", "seconds": float("nan")}),
        ("AddSilence", {"devices": "a\0*", "seconds": 1}),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            service.api.call(method, request, SERVICE)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_what_people_did_outlives_a_kill_and_a_recovery_repeats_nothing(serve, plant, hook):
    service = serve(hook.sink() + limited())
    plant.send(service, HOT, "seen", "false", "over")
    plant.send(service, COOL, "over")
    ids = {each["device"]: each["incident"] for each in listed(service)}
    assert (
        "acknowledged by ann: crew sent"
        in service.run("acknowledge", ids["seen"], "--by=ann", "--note=crew sent").stdout
    )
    assert service.ask("acknowledge", ids["seen"], "--by", "bob")["acknowledged"]["by"] == "ann"
    marked = service.ask("mark-false", ids["false"], "--note", "cleaning")
    assert (marked["state"], marked["marked_false"]["note"]) == ("resolved", "cleaning")
    assert marked["resolution"] != "marked as a false alarm"  # which the store says if the learner has not ended it
    silence = service.ask("silence", "x*", "--for", "1h")
    wait_until_delivered(service, 5)
    before = listed(service)
    service.kill()

    service = serve(hook.sink() + limited())
    assert listed(service) == before
    assert json_lines(service.run("silences", "--json").stdout) == [silence]
    assert states(service, "--unacknowledged", "--state", "open") == []
    plant.send(service, COOL, "seen")
    wait_until_delivered(service, 6)
    assert [(each["device"], each["state"]) for each in hook.taken[3:]] == [
        (device, "resolved") for device in ("over", "false", "seen")
    ]
    assert "into line" not in service.log()


def test_a_silence_holds_back_only_what_opens_under_it(serve, plant, hook):
    service = serve(hook.sink() + limited())
    plant.send(service, HOT, "pump-early")
    hook.wait_for(("pump-early", "open"))
    wide, narrow = (service.ask("silence", each, "--for", "1h")["silence"] for each in ("pump-*", "pump-twice"))
    plant.send(service, HOT, "pump-brief", "pump-long", "pump-twice", "fan")
    plant.send(service, COOL, "pump-brief", "pump-early")
    story = [("pump-early", "open"), ("fan", "open"), ("pump-early", "resolved")]
    hook.wait_for(*story)
    assert {each["device"] for each in listed(service) if each["silenced"]} == {"pump-brief", "pump-long", "pump-twice"}
    assert (service.metric("incidents_silenced"), service.metric("incident_silences")) == (2, 2)

    service.run("unsilence", wide)
    hook.wait_for(*story, ("pump-long", "open"))
    service.run("silence", "pump-twice", "--for", "1s")
    service.run("unsilence", narrow)
    hook.wait_for(*story, ("pump-long", "open"), ("pump-twice", "open"))
    assert service.run("silences").stdout == "no silences\n"


def test_a_rollback_resolves_what_the_model_forgot_and_opens_what_it_has_again(serve, plant, hook):
    service = serve(hook.sink() + limited())
    plant.send(service, HOT, "before", "always")
    checkpoint = service.ask("checkpoint")["id"]
    plant.send(service, COOL, "before")
    plant.send(service, HOT, "after")
    story = [("before", "open"), ("always", "open"), ("before", "resolved"), ("after", "open")]
    hook.wait_for(*story)
    service.run("rollback", str(checkpoint))
    story += [("before", "open"), ("after", "resolved")]
    hook.wait_for(*story)
    assert "rollback" in hook.taken[-1]["summary"]
    plant.send(service, COOL, "before", "always")
    hook.wait_for(*story, ("before", "resolved"), ("always", "resolved"))
    assert states(service, "--state", "open") == []


def test_without_a_journal_a_crash_leaves_nothing_open_for_ever(serve, plant, hook):
    service = serve(hook.sink() + limited(), server="journal = false")
    plant.send(service, HOT, "d")
    wait_until_delivered(service, 1)
    service.kill()
    serve(hook.sink() + limited(), server="journal = false")
    hook.wait_for(("d", "open"), ("d", "resolved"))


def test_a_warm_start_opens_what_the_history_left_open(serve, plant, hook, tmp_path):
    (tmp_path / "warm.toml").write_text(limited(more='source = { time = "time", device = "device" }\n'))
    rows = ["device,time,a,b", "over,1600000000,95,1", "over,1600000060,20,2", "d,1700000000,95,1"]
    (tmp_path / "history.csv").write_text("\n".join(rows))
    tidemill("replay", "history.csv", "--config", "warm.toml", "--save", cwd=tmp_path)
    service = serve(hook.sink() + limited())
    hook.wait_for(("d", "open"))
    plant.send(service, COOL, "d")
    hook.wait_for(("d", "open"), ("d", "resolved"))


def test_no_checkpoint_gets_ahead_of_a_store_that_fails(serve, plant, hook, tmp_path):
    (blocker := tmp_path / "tidemill-data/models/m/incidents").parent.mkdir(parents=True)
    blocker.write_text("a file where the folder should be")
    service = serve(hook.sink() + limited())
    plant.send(service, HOT, "d")
    plant.send(service, COOL, "d")
    assert "incidents are not stored" in service.run("checkpoint", code=1).stderr
    assert service.metric("incident_store_failing") == 1
    service.kill()
    blocker.unlink()
    service = serve(hook.sink() + limited())
    hook.wait_for(("d", "open"), ("d", "resolved"))
    assert service.metric("incident_store_failing") == 0


@pytest.mark.parametrize("damage", ["log", "index", "all"])
def test_a_damaged_store_stops_nothing(serve, plant, tmp_path, damage):
    service = serve(limited())
    plant.send(service, HOT, "d")
    assert states(service) == [("d", "open")]
    service.kill()
    folder = tmp_path / "tidemill-data/models/m/incidents"
    for path in folder.glob({"log": "*.log", "index": "MANIFEST-*", "all": "*"}[damage]):
        path.write_bytes(path.read_bytes()[:10] + b"\xff" * 30 + path.read_bytes()[40:])
    service = serve(limited())
    wait_for(lambda: states(service) == [("d", "open")], "the incident to be back")
    assert "repairing it" in service.log()
    service.kill()
    shutil.rmtree(folder)
    service = serve(limited())
    wait_for(lambda: states(service) == [("d", "open")], "the incident to be back")


def test_the_store_is_bounded_by_count_and_by_age(serve, plant, hook, tmp_path):
    hook.answer = lambda _: 503
    service = serve(hook.sink() + "[incidents]\nmax_stored = 50\n" + limited())
    plant.send(service, HOT, "oldest")
    for part in range(10):
        plant.play(service, flashes(200, part))
    kept = states(service)
    assert (len(kept), kept[0]) == (50, ("oldest", "open"))
    status = receiver(service)
    assert status["waiting"] + status["lost"] == 4001 and status["waiting"] < 200
    assert "has lost incidents" in service.log()
    service.kill()

    hook.answer = lambda _: 200
    service = serve(hook.sink() + '[incidents]\nmax_stored = 50\nkeep = "1s"\n' + limited())
    wait_for(lambda: states(service) == [("oldest", "open")] and not receiver(service)["waiting"], "the end")
    told = [state for device, state in hook.story() if device != "oldest"]
    assert told and told == ["open", "resolved"] * (len(told) // 2)


def test_python_lists_and_acts(serve, plant):
    service = serve(limited())
    plant.play(service, [*flashes(1001), ("b7", HOT), ("c", HOT)])
    page = (ROOT / "docs/how-to/incident-delivery.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(example.replace("127.0.0.1:50051", service.grpc), {"tidemill": python, "timedelta": timedelta})
    with python.Client(service.grpc) as client:
        assert len({each.id for each in client.incidents(kind="limit")}) == 1003
        assert len(client.incidents(state="resolved", count=1001)) == 1001
        [seen] = client.incidents(pattern="b7", since="2023-01-01", until=datetime.now(UTC))
        assert (seen.state, seen.value, seen.lower, seen.acknowledged.by) == ("open", HOT, None, "ann")
        assert seen.time == datetime(2023, 11, 14, 22, 14, 20, tzinfo=UTC)
        [other] = client.incidents(state="open", unacknowledged=True, kind="limit")
        assert client.mark_false(other, note="no").marked_false.note == "no"
        assert client.incidents(id=other.id)[0].state == "resolved"
        silence = client.silence("*", 60, by="bob")
        assert client.silences() == [silence] and silence.ends - silence.added.time == timedelta(minutes=1)
        with pytest.raises(python.NotFoundError):
            client.acknowledge("nothing")
        with pytest.raises(ValueError, match="state"):
            client.incidents(state="shut")
