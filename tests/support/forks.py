"""Starts real processes from one that has done the imports, which take most of a start's CPU."""

import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from tempfile import NamedTemporaryFile

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])
_lock = threading.Lock()  # multiprocessing reads each exit status once, and guards none of that


class Fork:
    """As a Popen of `module.main()`, whose standard output and error go to these two `files`."""

    def __init__(self, module, arguments, files, env, process_group=None):
        details = module, arguments, files, env, process_group
        self._process = _context.Process(target=_become, args=details)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=float("inf")):
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.02)
        return status

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, timeout):
    """As `subprocess.run` of the streamrec command, with its output captured as text."""
    with NamedTemporaryFile("w+") as out, NamedTemporaryFile("w+") as err:
        fork = Fork("streamrec.cli", arguments, (out.name, err.name), dict(os.environ))
        try:
            return subprocess.CompletedProcess(
                arguments, fork.wait(timeout), out.read(), err.read()
            )
        finally:
            fork.kill()


def _become(module, arguments, files, env, process_group):
    if process_group:
        os.setpgid(0, process_group)
    for stream, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), stream)
    faulthandler.register(signal.SIGQUIT)  # prints where a process that hangs is
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["streamrec", *arguments]
    import_module(module).main()
