"""The form of a server's log, which operators parse."""

import json
import re
from datetime import UTC, datetime

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def test_a_line_of_text_has_the_time_in_utc_the_level_and_the_fields(sandmoat):
    sandmoat.env["TZ"] = "EAST-9"
    server = sandmoat.serve()
    run = server.create()
    server.stop()
    lines = server.log.splitlines()
    assert all(re.match(f"{TIME} (info|warning|error) ", line) for line in lines), lines
    assert abs((datetime.fromisoformat(lines[-1].split()[0]) - datetime.now(UTC)).total_seconds()) < 3600
    ready = rf'info event seq=\d+ type="state" project="default" run="{run.id}" actor="host" origin="host" data='
    assert re.search(ready + re.escape('{"state":"ready"}\n'), server.log)


def test_a_line_of_json_is_the_event_with_a_level_and_a_message(sandmoat):
    server = sandmoat.serve(None, "--log-format", "json")
    run = server.create()
    events = run.get("/events")["items"]
    server.stop()
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all(list(line)[:3] == ["time", "level", "message"] and re.fullmatch(TIME, line["time"]) for line in lines)
    assert events
    for event in events:
        assert event | {"level": "info", "message": "event"} in lines
