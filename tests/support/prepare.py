"""Builds what the tests keep between runs: past releases' kernels, and Kafka's class archive.

The archive halves the time that each JVM takes to start. Java ignores one that does not fit it.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from streamrec.local.broker import KafkaUnavailable, LocalKafka
from streamrec.local.jvm import KAFKA_VERSION
from tests.support import release

ARCHIVE = user_cache_path("streamrec") / f"kafka-{KAFKA_VERSION}.jsa"


def use_archive():
    if ARCHIVE.exists():
        os.environ.setdefault("KAFKA_OPTS", f"'-XX:SharedArchiveFile={ARCHIVE}' -Xlog:disable")


def write_archive():
    if not ARCHIVE.exists():
        os.environ["KAFKA_OPTS"] = f"'-XX:ArchiveClassesAtExit={ARCHIVE}'"
        with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder)):
            pass


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(release.unpack, commit) for commit in release.RELEASES]
        for job in (pool.submit(write_archive), *jobs):
            with suppress(KafkaUnavailable, pytest.skip.Exception):  # the tests will say so
                job.result()
