"""The log goes where the log.* keys say, in their form, and its file rotates."""
import json
import os
import re
import time

import pytest

from support import eventually, unique


def log_a_line(broker):
    name = unique("vhost")
    broker.http.put("vhosts", name)
    return name


def test_a_file_takes_the_log_in_place_of_standard_error(start_broker, tmp_path):
    broker = start_broker({"log.dir": tmp_path / "new", "hipe_compile": True})
    path = tmp_path / "new/coney@localhost.log"
    assert log_a_line(broker) in path.read_text() and "hipe_compile is ignored" in path.read_text()
    assert broker.http.get("nodes")[0]["log_files"] == [str(path)]
    path.rename(tmp_path / "moved")
    assert log_a_line(broker) in path.read_text()
    broker.ctl("set_log_level", "error")
    assert log_a_line(broker) not in path.read_text()
    assert broker.log() == ""


def test_each_output_has_its_own_level_and_form(start_broker, tmp_path):
    broker = start_broker({
        "log.dir": tmp_path, "log.file": "a.log", "log.file.level": "warning", "hipe_compile": True,
        "log.file.formatter.time_format": "rfc3339_space", "log.file.formatter.level_format": "uc4",
        "log.console": True, "log.console.formatter": "json", "log.console.formatter.time_format": "epoch_secs",
        "log.console.formatter.json.field_map": "verbosity:v time:ts msg *:-"})
    name = log_a_line(broker)
    [line] = [json.loads(line) for line in broker.log().splitlines() if name in line]
    assert list(line) == ["ts", "msg"] and abs(line["ts"] - time.time()) < 600
    text = (tmp_path / "a.log").read_text()
    assert re.fullmatch(r"[\d-]{10} [\d:.]{12}Z \[WARN\] .*hipe_compile is ignored.*\n", text)


@pytest.mark.parametrize("conf, env", [({"log.file": False, "log.console": False}, {}), ({}, {"RABBITMQ_LOGS": "-"})])
def test_without_a_file_the_log_goes_to_standard_error(start_broker, tmp_path, conf, env):
    broker = start_broker({"log.dir": tmp_path} | conf, env=env)
    assert log_a_line(broker) in broker.log() and list(tmp_path.iterdir()) == []


def test_a_file_that_cannot_be_written_stops_the_start(new_broker, tmp_path):
    assert f"cannot write the log to {tmp_path}" in new_broker({"log.file": tmp_path}).fail_to_start()


def test_a_full_file_is_rotated_and_the_oldest_is_dropped(start_broker, tmp_path):
    broker = start_broker({"log.file": tmp_path / "a", "log.file.rotation.size": 1, "log.file.rotation.count": 2})
    eventually(lambda: "ready after" in (tmp_path / "a").read_text())
    names = [log_a_line(broker) for _ in range(4)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "a.0", "a.1"]
    assert all(name in (tmp_path / file).read_text() for name, file in zip(names[1:], ["a.1", "a.0", "a"]))


@pytest.mark.parametrize("date, days", [("$H30", 0.05), ("$D0", 1.1), ("$W0D23", 7.1), ("$MLD0", 32)])
def test_a_file_is_rotated_when_its_time_has_passed(start_broker, tmp_path, date, days):
    path = tmp_path / "a"
    path.write_text("earlier\n")
    os.utime(path, (0, time.time() - days * 86400))
    broker = start_broker({"log.file": path, "log.file.rotation.date": date, "log.file.rotation.count": 9})
    assert log_a_line(broker) in path.read_text()
    archives = sorted(tmp_path.glob("a.*"))
    assert archives[-1].read_text() == "earlier\n" and len(archives) <= 2  # the time may pass during the test


def test_a_date_that_cannot_be_read_stops_the_start(new_broker):
    assert "expected a time such as $H00" in new_broker({"log.file.rotation.date": "$D24"}).fail_to_start()
