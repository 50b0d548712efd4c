"""One deployment under load and faults, from its first article to its audit."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from streamrec.catalog.catalog import Pin, pin_record, revision_record, text_hash, vector_record
from streamrec.catalog.revisions import Revision
from streamrec.events import Article
from streamrec.kafka import clients
from streamrec.nrms.model import load_model
from streamrec.settings import DAY, Connection, Settings
from tests.faults.audit import audit, stored_catalog
from tests.faults.callers import Callers
from tests.faults.fleet import Fleet, wait_for
from tests.faults.injector import Injector
from tests.faults.load import FIRST_ARTICLES, PINNED_ARTICLE, PINNED_PLACEMENT, Load
from tests.faults.logs import Logs
from tests.faults.network import ProxiedKafka
from tests.faults.oracle import Rules
from tests.support import release

FULL_FLEET = ("articles", *("intake", "ranker", "learner", "api") * 2)


def write_catalog(fleet, records):
    clients.send(Connection(fleet.servers, fleet.prefix), "catalog", 0, records)


def encoded_articles(count):
    """Catalog records, for a deployment that has no articles role."""
    model, rng, records = load_model(None), np.random.default_rng(0), []
    for number in range(count):
        name, vector = f"a{number}", rng.normal(size=model.dim)
        article, vector = Article(name, name), vector / np.linalg.norm(vector)
        records.append(revision_record(Revision(article, time.time(), number, 0, DAY)))
        records.append(vector_record(name, model.id, text_hash(article), vector))
    return records


@dataclass
class Trial:
    cluster: object  # a ProxiedKafka; None will do if no fault is the brokers' or the network's
    fleet: Fleet
    logs: Logs
    session_timeout: float
    rules: Rules
    logged: dict = field(default_factory=dict)  # for these two, see Callers
    choices: dict = field(default_factory=dict)

    @property
    def publishing(self):
        return bool(self.fleet.running("articles"))

    @contextmanager
    def under_load(self, seed, rate, say=print):
        """Gives an Injector, once visits are being answered and learned from."""
        with (
            Load(self.logs, seed, rate, self.publishing, self.rules) as load,
            Callers(self.fleet, self.logged, self.choices, seed) as callers,
        ):
            parts = self.cluster, self.fleet, self.logs, load, callers
            faults = Injector(*parts, seed, self.session_timeout, say)
            warm = time.monotonic() + 2
            for meter in (load.answers, load.heads):
                wait_for(lambda meter=meter: meter.through > warm, "first results", faults.check)
            yield faults

    def audit(self):
        self.logs.settle(self.fleet.check)
        if self.publishing:
            self.wait_for_articles()
        result = audit(self.logs, self.rules, self.logged, self.publishing, self.choices)
        self.fleet.wait_until_ready()
        result.stuck = self.fleet.stuck()
        result.problems += [f"stuck: {name}" for name in result.stuck]
        return result

    def wait_for_articles(self):
        self.logs.wait_until_consumed("articles", "article-published", self.fleet.check)
        self.fleet.wait_for(
            lambda: all(e.encoded for e in stored_catalog(self.logs).entries.values()), "vectors"
        )


@contextmanager
def trial(
    servers,
    prefix,
    folder,
    roles,
    session_timeout,
    cluster=None,
    module="tests.faults.clock",
    rules=Rules(),  # noqa: B008
    commit_interval=Settings.commit_interval,
):
    """A running deployment with these processes, a first catalog and one pin."""
    flags = ["--session-timeout", str(session_timeout), "--reader-cap", str(rules.reader_cap)]
    flags += ["--attribution-window", str(rules.window), "--learn-from", rules.learn_from]
    flags += ["--commit-interval", str(commit_interval)]
    way_in = cluster.proxied_servers if isinstance(cluster, ProxiedKafka) else servers
    with Fleet(way_in, prefix, folder, flags, module) as fleet:
        for role in roles:
            fleet.start(role)
        fleet.wait_until_ready()
        running = Trial(cluster, fleet, Logs(servers, prefix), session_timeout, rules)
        if running.publishing:
            newsroom = Load(running.logs, seed=0, rate=1)
            for number in range(FIRST_ARTICLES):
                newsroom.publish(f"a{number}")
            newsroom.flush()
            running.wait_for_articles()
        else:
            write_catalog(fleet, encoded_articles(FIRST_ARTICLES))
        if rules.upgraded:
            where = "--slot=1", "--for=24h", f"--placement={PINNED_PLACEMENT}"
            release.result(release.FIRST, "pin", PINNED_ARTICLE, *where, site=fleet)
        else:
            pin = Pin(PINNED_ARTICLE, 1, PINNED_PLACEMENT, time.time(), time.time() + DAY)
            write_catalog(fleet, [pin_record(pin)])
        yield running
