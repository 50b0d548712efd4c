import gc
import uuid
from contextlib import closing

import pytest
from hypothesis import settings

from streamrec.local.broker import KafkaUnavailable, LocalKafka
from streamrec.local.jvm import find_jars, find_java
from tests.support import prepare, scheduling
from tests.support.publisher import Publisher
from tests.support.tools import unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These train a network or simulate many visits. They count as marked `slow`.
SLOW = (
    "tests/unit/test_train.py",
    "tests/unit/test_estimators.py::test_intervals_by_reader_cover",
    "tests/unit/test_estimators.py::test_the_report_on_the_service",
    "tests/unit/test_quality_benchmark.py::test_half_a_minute",
    "tests/unit/test_quality_benchmark.py::test_the_peers_learn",
)


def pytest_configure():
    prepare.use_archive()
    scheduling.give_way_if_third()


def pytest_xdist_make_scheduler(config, log):
    return scheduling.Scheduling(config, log)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")


@pytest.fixture(scope="module", autouse=True)
def _collect_garbage():
    """What outlives a file, such as torch's modules, need not be searched again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def kafka_installed():
    """For tests that start a cluster of their own. Where none can run, CI fails and others skip."""
    try:
        find_java()
        find_jars()
    except KafkaUnavailable as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def kafka(kafka_installed, tmp_path_factory):
    """The bootstrap address of a real broker that the whole run shares."""
    with LocalKafka(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster.bootstrap_servers


@pytest.fixture
def prefix():
    """A topic prefix that no other test has."""
    return f"t{uuid.uuid4().hex[:10]}-"


@pytest.fixture
def site(kafka, prefix):
    """A publisher on the shared broker, with a prefix of its own."""
    with closing(Publisher(kafka, prefix)) as publisher:
        yield publisher
