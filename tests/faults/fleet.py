"""Starts, signals and always cleans up the `streamrec run` processes of one deployment."""

import os
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.forks import Fork
from tests.support.ports import free_port

PATIENCE = 150  # seconds; only a hang should reach it, however busy the machine is
_ROOT = Path(__file__).parents[2]
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Broken(AssertionError):
    """The service crashed or hung."""


def wait_for(condition, what, check=lambda: None):
    """Returns the condition's first true value. `check` may raise to end the wait early."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        check()
        if time.monotonic() > deadline:
            raise Broken(f"waited {PATIENCE} s for {what}")
        time.sleep(0.1)
    return found


class Process:
    def __init__(self, role, popen, port, log_file, api_port):
        self.role, self.popen, self.port, self.log_file = role, popen, port, log_file
        self.api_port = api_port

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def get(self, path):
        """The status and the body, or None and nothing while the port is silent."""
        try:
            with _http.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return None, ""

    @property
    def ready(self):
        return self.get("/readyz")[0] == 200

    @property
    def healthy(self):
        return self.get("/healthz")[0] == 200

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"streamrec_{name}" and labels.items() <= sample.labels.items()
        )

    def log_with_stacks(self):
        """The log's end, once the process has added where each of its threads is."""
        self.popen.send_signal(signal.SIGQUIT)
        time.sleep(1)
        return self.log[-9000:]

    def pause(self):
        self.popen.send_signal(signal.SIGSTOP)

    def resume(self):
        self.popen.send_signal(signal.SIGCONT)


class Fleet:
    """Use it as a context manager. `module` has the `main` that a forked process runs.

    A list of arguments in its place starts a new Python with them. It and `model` hold for the
    processes that start from now on.
    """

    def __init__(self, servers, prefix, folder, flags=(), module="streamrec.cli"):
        self.servers, self.prefix, self.folder = servers, prefix, Path(folder)
        self._flags = [*flags, "--bootstrap-servers", servers, "--topic-prefix", prefix]
        self.module, self.model = module, None
        self._started, self._running = [], []
        self._lock = threading.Lock()

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        # Every process joins this one's group, which it kills when its input closes. So they go
        # even if the harness itself is killed.
        self._reaper = subprocess.Popen(
            ["sh", "-c", "trap '' HUP; read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        return self

    def __exit__(self, *_):
        with self._lock:
            self._reaper.communicate()
            for process in self._started:
                process.popen.kill()  # a fork may not have joined the group yet
                process.popen.wait()

    def start(self, role):
        with self._lock:
            port, log_file = free_port(), self.folder / f"{len(self._started):03}-{role}.log"
            api_port = free_port()
            flags = ["--role", role, "--metrics-port", str(port)]
            flags += ["--api-port", str(api_port)] * (role == "api")
            flags += ["--model", str(self.model)] * bool(self.model)
            popen = self._launch(["run", *self._flags, *flags], log_file)
            process = Process(role, popen, port, log_file, api_port)
            self._started.append(process)
            self._running.append(process)
        return process

    def _launch(self, arguments, log_file):
        env = {k: v for k, v in os.environ.items() if not k.startswith("STREAMREC_")}
        env["XDG_STATE_HOME"] = str(self.folder / "state")
        with log_file.open("w") as log:
            if isinstance(self.module, str):
                return Fork(self.module, arguments, [log_file] * 2, env, self._reaper.pid)
            return subprocess.Popen(
                [sys.executable, *self.module, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=_ROOT,
                env=env,
                process_group=self._reaper.pid,
            )

    def running(self, role=None):
        with self._lock:
            return [process for process in self._running if role in (None, process.role)]

    def kill(self, process):
        self._end(process, signal.SIGKILL)

    def terminate(self, process):
        if status := self._end(process, signal.SIGTERM):
            raise Broken(f"{process.role} met SIGTERM with status {status}:\n{process.log[-3000:]}")

    def retire(self):
        """Gives the processes that run now, which from here on may end by themselves."""
        with self._lock:
            retired, self._running = self._running, []
        return retired

    def _end(self, process, number):
        with self._lock:
            self._running.remove(process)
        process.popen.send_signal(number)
        try:
            return process.popen.wait(PATIENCE / 4)
        except subprocess.TimeoutExpired:
            raise Broken(f"{process.role} did not stop:\n{process.log_with_stacks()}") from None

    def check(self):
        """Raises if a process has ended by itself: none ever should."""
        with self._lock:
            for process in self._running:
                if (status := process.popen.poll()) is not None:
                    raise Broken(f"{process.role} ended with {status}:\n{process.log[-3000:]}")

    def stuck(self):
        """The logs of the processes that have at some time failed their liveness probe."""
        return [one.log_file.name for one in self._started if "made no progress" in one.log]

    def wait_for(self, condition, what):
        return wait_for(condition, what, self.check)

    def wait_until_ready(self, *processes):
        for process in processes or self.running():
            self.wait_for(lambda one=process: one.ready, f"{process.log_file} to be ready")
