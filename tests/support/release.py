"""Releases, unpacked from the git history. `python -m tests.support.release COMMIT` runs one."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from tests.support.tools import need, unavailable

FIRST, LAST = RELEASES = "506340b", "f1f2251"
ROOT = Path(__file__).parents[2]


def unpack(commit):
    """The folder that holds its packages. It is kept between runs, with its compiled kernels."""
    folder = user_cache_path("streamrec") / "releases" / commit
    if (folder / "benchmarks").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    archive = [need("git"), "archive", commit, "streamrec", "benchmarks", "tests"]
    done = subprocess.run(archive, cwd=ROOT, capture_output=True)
    if done.returncode:
        unavailable(f"release {commit} is not in the git history: {done.stderr.decode().strip()}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            files.extractall(Path(scratch, commit))
        with suppress(OSError):  # another run was first
            Path(scratch, commit).rename(folder)
    # Compile once here, or each of its processes would do so at the same time.
    subprocess.run([sys.executable, "-m", "streamrec.ranking.warmup"], cwd=folder, check=True)
    return folder


def module(commit):
    """For a Fleet that runs this release."""
    return ["-m", __name__, commit]


def result(commit, *arguments, site):
    """What one of the release's commands prints with --json."""
    where = ["--bootstrap-servers", site.servers, "--topic-prefix", site.prefix]
    command = [sys.executable, "-m", "streamrec", *arguments, *where, "--json"]
    return json.loads(subprocess.check_output(command, cwd=unpack(commit), timeout=240))


if __name__ == "__main__":
    os.chdir(unpack(sys.argv[1]))  # -m looks there first, before the working tree
    os.execv(sys.executable, [sys.executable, "-m", "streamrec", *sys.argv[2:]])
