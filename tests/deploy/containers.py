"""Runs a container's command as a process: on this machine's Python, or inside a built image."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub.constants import HF_HOME
from numba.core.caching import UserProvidedCacheLocator

from streamrec.nrms.words import SentenceEncoder
from tests.support import manifests
from tests.support.manifests import ROOT
from tests.support.ports import free_port

_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def folder(path):
    """One that a container's user may write to."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o777)
    return str(path)


def swapped(text, swaps):
    names = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(names, lambda found: swaps[found[0]], text)


class Checkout:
    """This machine's virtual environment, encoder and kernels stand in for the image's."""

    def __init__(self, kernels):
        self.image = manifests.image()
        SentenceEncoder(self.image.environment["STREAMREC_ENCODER"], 8)  # as the build does
        for path in ROOT.resolve().glob("streamrec/**/__pycache__/*.nb[ic]"):
            place = UserProvidedCacheLocator.get_suitable_cache_subpath(path.parent)
            shutil.copy(path, folder(kernels / place))
        self._baked = {
            "/opt/streamrec/kernels": str(kernels),
            "/opt/streamrec/encoders": HF_HOME,
            "/opt/streamrec/venv/bin": str(Path(sys.executable).parent),
            "/var/lib/streamrec": os.devnull,  # the root is read-only
        }

    def options(self, command, environment, mounts):
        swaps = self._baked | mounts
        return {
            "args": [swapped(word, swaps) for word in command],
            "env": {name: swapped(value, swaps) for name, value in environment.items()},
            "cwd": mounts.get(self.image.folder, "/"),
        }


class Built:
    """An image's own files, read-only and as its own user. It needs root."""

    def __init__(self, image, root):
        self.image, self._root = image, root

    def options(self, command, environment, mounts, offline=False):
        root = shlex.quote(self._root)
        steps = ["ip link set lo up"] * offline + [f"mount --bind {root} {root}"]
        for target, source in {"/proc": "/proc", "/dev": "/dev", **mounts}.items():
            Path(self._root + target).mkdir(parents=True, exist_ok=True)
            steps.append(f"mount --rbind {shlex.quote(source)} {root}{target}")
        steps.append(f"mount -o remount,bind,ro {root}")
        steps.append(f'exec chroot --userspec={self.image.user} {root} "$@"')
        variables = [f"{name}={value}" for name, value in environment.items()]
        inside = ["env", "-i", "-C", self.image.folder, *variables, *command]
        unshare = ["unshare", "--mount", *["--net"] * offline]
        return {"args": [*unshare, "sh", "-ec", "\n".join(steps), "sh", *inside]}


class Container:
    """`spec` has a `command` or the entry point's `args`, and `environment`, `mounts`, `ports`."""

    def __init__(self, runtime, name, spec, servers, prefix, logs):
        self.name, self.log, self._runtime = name, logs / f"{name}.log", runtime
        self.swaps = {str(port): str(free_port()) for port in spec["ports"]}
        self.swaps["0.0.0.0"] = "127.0.0.1"
        given = runtime.image.environment | spec["environment"]
        self._environment = {key: swapped(value, self.swaps) for key, value in given.items()}
        self._environment |= {"STREAMREC_BOOTSTRAP_SERVERS": servers}
        self._environment |= {"STREAMREC_TOPIC_PREFIX": prefix}
        self.command = spec.get("command") or [*runtime.image.entrypoint, *spec["args"]]
        self.mounts = spec["mounts"]

    def _options(self, command):
        command = [swapped(word, self.swaps) for word in command]
        return self._runtime.options(command, self._environment, self.mounts)

    @contextmanager
    def started(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(stdout=log, stderr=log, **self._options(self.command))
        try:
            yield
        finally:
            self.process.kill()
            self.process.wait()
            print(f"--- {self.name}\n{self.log.read_text()}")

    def get(self, port, path):
        """The body of a good answer, else None."""
        assert self.process.poll() is None, f"{self.name} exited"
        with (
            suppress(OSError),
            _open(f"http://127.0.0.1:{self.swaps[str(port)]}{path}", timeout=10) as answer,
        ):
            return answer.read().decode()

    def execute(self, command):
        return subprocess.run(**self._options(command)).returncode
