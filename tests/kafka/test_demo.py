import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from confluent_kafka.admin import AdminClient

from tests.support.browser import request
from tests.support.publisher import eventually


@pytest.fixture
def start(tmp_path):
    """Starts a demo. Afterwards, nothing of it may be left."""
    started = []

    def start(*arguments, output=subprocess.PIPE, **variables):
        folders = {"TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "streamrec", "demo", *arguments]
        env = os.environ | folders | variables
        started.append(psutil.Popen(command, env=env, stdout=output, stderr=output, text=True))
        return started[-1]

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: not working_in(tmp_path), 10)
    assert not list(tmp_path.glob("streamrec*"))


def working_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if str(folder) in (p.info["cwd"] or "")]


def test_on_real_kafka_readers_click_twice_as_often_as_at_random(start, kafka_installed):
    demo = start("--duration", "15", "--json")
    out, err = demo.communicate()
    assert demo.returncode == 0, err
    result = json.loads(out)
    assert result["broker"] == "kafka"
    assert result["recommendations"] == result["visits"] > 1000
    assert result["ctr"] >= 2 * result["random_ctr"] > 0.02
    assert re.fullmatch(r"http://127.0.0.1:\d+/", result["page"]) and result["page"] in err
    assert "simulated" in err and "who had read" in err and "\x1b" not in err


def test_without_java_it_says_so_and_runs_in_process_on_a_terminal_until_ctrl_c(start):
    screen, terminal = pty.openpty()
    demo, shown = start(output=terminal, PATH="", JAVA_HOME="", TERM="xterm"), bytearray()
    os.close(terminal)

    def watch():
        with suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(screen, 65536):
                shown.extend(chunk)
        os.close(screen)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    addresses = r"(?s)(http://[\d.:]+)/console/.*?read-only, are at .*?(http://[\d.:]+/)"
    api, page = eventually(
        lambda: re.search(addresses, shown.decode(errors="ignore")), 240
    ).groups()

    def state():
        return json.loads(request(page, "/state.json")[2])

    eventually(lambda: state().get("totals", {}).get("visits", 0) > 400)
    assert {line["name"] for line in state()["chart"]["policies"]} == {
        "linucb",
        "most-read",
        "random (control)",
    }
    status, _, answer = request(api, "/v1/slates", json.dumps({"user_id": "me", "count": 5}))
    assert status == 200 and len(json.loads(answer)["slates"][0]["items"]) == 5

    demo.send_signal(signal.SIGINT)
    assert demo.wait() == 0, shown[-2000:]
    watcher.join()
    text = shown.decode()
    assert "needs Java" in text and "Ctrl-C" in text and text.count("Simulated click rate") > 2
    summary = text.partition("Shutting down")[2]
    visits, slates = re.search(r"(\S+) visits, (\S+) recommendations", summary).groups()
    served, random = map(float, re.search(r"(\S+)% a slot, against (\S+)%", summary).groups())
    assert visits == slates and served > random > 0


def test_sigterm_leaves_no_broker_and_no_folder(start, kafka_installed, tmp_path):
    demo = start()
    eventually(lambda: list(tmp_path.glob("*/node-0/kafka.log")) and working_in(tmp_path))
    demo.terminate()
    _, err = demo.communicate()
    assert demo.returncode == 128 + signal.SIGTERM and "Traceback" not in err


def test_on_a_given_broker_it_keeps_to_a_new_prefix_and_ends_on_ctrl_c(start, kafka):
    admin = AdminClient({"bootstrap.servers": kafka})
    before = set(admin.list_topics(timeout=30).topics)
    demo = start("--bootstrap-servers", kafka)
    assert any(line.startswith("Encoding articles") for line in demo.stderr)
    demo.send_signal(signal.SIGINT)
    _, err = demo.communicate()
    assert demo.returncode == 128 + signal.SIGINT and "Traceback" not in err
    made = set(admin.list_topics(timeout=30).topics) - before
    assert made and all(topic.startswith("demo-") for topic in made)
