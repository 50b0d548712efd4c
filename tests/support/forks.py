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

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])
_lock = threading.Lock()  # multiprocessing reads each exit status once, and guards none of that


class Fork:
    """As a Popen of `module.main()`, which writes all its output to `log_file`."""

    def __init__(self, module, arguments, log_file, env, process_group):
        details = module, arguments, log_file, env, process_group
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


def _become(module, arguments, log_file, env, process_group):
    os.setpgid(0, process_group)
    log = os.open(log_file, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    faulthandler.register(signal.SIGQUIT)  # prints where a process that hangs is
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["streamrec", *arguments]
    import_module(module).main()
