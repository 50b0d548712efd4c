"""A headline test on real Kafka, through `kill -9`."""

import json
import time
from collections import Counter

import pytest

from streamrec.evaluation.headline_results import describe
from streamrec.service.deployment import Deployment
from streamrec.settings import Connection
from tests.faults.fleet import Fleet
from tests.support.publisher import eventually
from tests.support.running import running

READERS = 100


@pytest.mark.slow
def test_each_arm_counts_once_and_readers_keep_theirs_though_roles_are_killed(site, tmp_path):
    flags = ["--max-visit-age", "1h", "--session-timeout", "3"]
    fleet, clicked = Fleet(site.servers, site.prefix, tmp_path, flags), Counter()

    def twice(topic, **event):
        for _ in range(2):
            site.producer.produce(site.prefix + topic, json.dumps(event))

    def answers():
        return [a for a in site.values("recommendations") if a["user_id"]]

    with running(site, ["articles", "intake"], max_visit_age=3600), fleet:
        deployment = Deployment(Connection(site.servers, site.prefix))
        site.publish("t", "Ferry strike ends", headlines=[{"id": "b", "title": "Boats sail again"}])
        workers = [fleet.start(role) for role in ("ranker", "learner")]
        eventually(lambda: site.slate(learn=False))
        for wave, victim in enumerate(workers):
            before = answers()
            for answer in before[::4]:
                twice("click", article_id="t", **{k: answer[k] for k in ("user_id", "visit_id")})
                clicked[answer["items"][0]["headline"]] += 1
            for n in range(READERS):
                ids = {"visit_id": f"v{wave}-{n}", "user_id": f"u{n}"}
                twice("page-visit", mode="given", candidates=["t"], **ids)
            site.producer.flush(30)
            eventually(lambda before=before: len(answers()) > len(before))
            fleet.kill(victim)
            fleet.start(victim.role)
            fleet.wait_for(lambda w=wave: len(answers()) >= READERS * (w + 1), "the answers")

        def counts():
            catalog, snapshot = deployment.state()
            arms = describe(catalog, snapshot.trials, "t", time.time(), False).headlines
            return {arm.id: (arm.impressions, arm.clicks) for arm in arms}

        shown = Counter(answer["items"][0]["headline"] for answer in answers())
        expected = {arm: (shown[arm], clicked[arm]) for arm in ("original", "b")}
        eventually(lambda: counts() == expected)
    assert counts() == expected and shown.total() == 2 * READERS and len(shown) == 2
    assert clicked.total() == READERS // 4
    assert len({(a["user_id"], a["items"][0]["headline"]) for a in answers()}) == READERS
