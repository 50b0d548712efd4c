"""Looks at a deployment from outside, and says in plain words what keeps it from working."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from streamrec.bandit.shared import SharedState
from streamrec.catalog.catalog import Catalog
from streamrec.events import DeadLetter
from streamrec.kafka import clients, follower, transactions
from streamrec.kafka.topics import INTERNAL
from streamrec.service import provisioning, throttling
from streamrec.service.agreement import differences
from streamrec.service.deployment import Deployment
from streamrec.service.stalls import Stalls
from streamrec.settings import HOUR, UNSUITED, Settings
from streamrec.web.api import rates

_WITHOUT = {
    "intake": "visits and clicks on the topics are not read, so those visits get no slates",
    "articles": "new articles and retractions do not reach the catalog",
    "ranker": "visits on the topics get no slates, and nothing is learned",
    "learner": "slates are still served, but nothing is learned",
}
_SILENT_AFTER = 30.0  # the encoder and the learner write every 2 seconds
_LARGE_BACKLOG = 1000
_LAG_PAUSE = 2.5  # intake tells the rankers its progress every 2 seconds
_HANGING_AFTER = 30.0  # a broker ends the roles' transactions within 20


Verdict = Literal["ok", "warning", "problem"]


class Check(NamedTuple):
    subject: str
    verdict: Verdict
    text: str


def examine(settings: Settings) -> Iterator[Check]:
    """It writes nothing. Raises UserError if Kafka cannot be reached."""
    findings, _ = provisioning.survey(settings)
    if missing := [each.wanted.name for each in findings if each.state == "missing"]:
        advice = "Check --topic-prefix, or start `streamrec run`."
        yield Check("topics", "problem", f"These are missing: {', '.join(missing)}. {advice}")
        return
    said = [Check("topics", "problem", text) for each in findings for text in each.problems]
    said += [Check("topics", "warning", text) for each in findings for text in each.warnings]
    yield from said or [Check("topics", "ok", f"All {len(findings)} are as they should be.")]
    if hanging := list(_hanging(settings)):
        yield from hanging
        return
    yield from _roles(settings)
    now = time.time()  # before the state is read, so that a slow read makes nothing look old
    catalog, snapshot = Deployment(settings).state()
    yield from judge_catalog(catalog, now)
    yield from judge_learning(snapshot.shared, now)
    yield from _dead_letters(settings, now)
    if now - throttling.last_time(settings) < HOUR:
        text = f"It has refused an address for its rate in the last hour. {rates.ADVICE}."
        yield Check("api", "warning", text)


def _hanging(settings: Settings) -> Iterator[Check]:
    """Transactions that no coordinator will end."""
    topics = [settings.topic(name) for name in INTERNAL]
    for (topic, number), offset in transactions.open_from(settings, topics).items():
        began = transactions.written_at(settings, (topic, number), offset)
        if began and (now := time.time()) - began > _HANGING_AFTER:
            text = (
                f"One has been open in {topic} {_ago(began, now)}, and no role can read past it. "
                "This comes of starting Kafka from a copy of its files. Restore a backup, or run: "
                f"kafka-transactions.sh --bootstrap-server {settings.bootstrap_servers} abort "
                f"--topic {topic} --partition {number} --start-offset {offset}"
            )
            yield Check("transactions", "problem", text)


def _roles(settings: Settings) -> Iterator[Check]:
    busy = clients.busy_groups(clients.admin(settings))
    running = [role for role in _WITHOUT if settings.topic_prefix + role in busy]
    with ThreadPoolExecutor(len(_WITHOUT)) as pool:
        checks = dict(zip(running, pool.map(partial(_watch_role, settings), running), strict=True))
    for role, without in _WITHOUT.items():
        yield checks.get(role) or Check(role, "problem", f"No process has this role, so {without}.")


def _watch_role(settings: Settings, role: str) -> Check:
    with closing(Stalls(settings, role)) as stalls:
        stalls.look(time.time())
        before = stalls.backlog
        time.sleep(_LAG_PAUSE)
        since, after = stalls.look(time.time()), stalls.backlog
        suspects = stalls.waiting()
        while suspects and not since:
            time.sleep(1)
            since, suspects = stalls.look(time.time()), suspects & stalls.waiting()
    if since:
        text = f"It is stuck or restoring: it reads nothing, so {_WITHOUT[role]}. See its log."
        return Check(role, "problem", text)
    if after <= _LARGE_BACKLOG:
        return Check(role, "ok", "It is running, and keeps up.")
    if after < before:
        return Check(role, "warning", f"It is {after:,} records behind, and catching up.")
    text = f"It is {after:,} records behind, and not catching up. Its log may say why."
    return Check(role, "problem", text)


def judge_catalog(catalog: Catalog, now: float) -> Iterator[Check]:
    beats = [model for model, at in catalog.heartbeats.items() if now - at < _SILENT_AFTER]
    if not beats:
        last = _ago(max(catalog.heartbeats.values(), default=0), now)
        yield Check(
            "catalog", "problem", f"No encoder has written {last}, so nothing new goes live."
        )
    elif len(beats) > 1:
        yield Check("catalog", "warning", f"{len(beats)} models are running, as in a rollout.")
    if not catalog.encoder_suits():
        yield Check("encoder", "warning", f"{UNSUITED}.")
    if live := len(catalog.live_rows(now)):
        yield Check("catalog", "ok", f"Live articles: {live:,}.")
        return
    statuses = Counter(entry.state.status(now) for entry in catalog.entries.values())
    statuses["waiting for the encoder"] = statuses.pop("live", 0)
    why = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common() if count)
    text = f"No article is live ({why or 'none has been published'}), so every slate is empty."
    yield Check("catalog", "problem", text)


def judge_learning(shared: SharedState, now: float) -> Iterator[Check]:
    said: list[tuple[Verdict, str]] = []
    if now - shared.time > _SILENT_AFTER:
        said.append(("problem", f"The learner has not written {_ago(shared.time, now)}."))
    for found in differences(ranker.settings for ranker in shared.rankers.values()):
        said.append(("problem", f"The rankers disagree: {found}."))
    lost = shared.unlearned.get("click", {})
    unmatched = lost.get("unmatched", 0) + lost.get("late", 0)
    if shared.tracker_is_down(now):
        said.append(
            ("problem", f"No click has come {_ago(shared.clicked_at, now)}. Check the tracker.")
        )
    elif not shared.visits:
        said.append(("warning", "No visit has been answered yet."))
    elif shared.visits > 100 and not shared.impressions:
        text = "Nothing counts as shown. With --learn-from impressions, the site must send them."
        said.append(("problem", text))
    elif shared.impressions > 10_000 and not shared.clicks + unmatched:
        said.append(("problem", "Slates are shown, and no click that names one has ever come."))
    if unmatched > 20 + shared.clicks / 4:
        text = (
            f"{unmatched:,} clicks matched no open slate, and {shared.clicks:,} did. A click needs "
            "the visit_id and user_id of its slate, within --attribution-window."
        )
        said.append(("warning" if shared.clicks else "problem", text))
    counts = f"{shared.visits:,} visits, {shared.clicks:,} clicks and {shared.reads:,} reads"
    for verdict, text in said or [("ok", f"It has learned from {counts}.")]:
        yield Check("learning", verdict, text)


def _dead_letters(settings: Settings, now: float) -> Iterator[Check]:
    causes, examples = Counter[tuple[str, str]](), {}

    def note(_: bytes, value: bytes | None) -> None:
        with suppress(msgspec.DecodeError):
            letter = msgspec.json.decode(value or b"", type=DeadLetter)
            causes[cause := (letter.topic, letter.error.partition(":")[0])] += 1
            examples[cause] = letter.error

    name = settings.topic("dead-letter")
    numbers = clients.cluster(settings, clients.admin(settings)).topics[name].partitions
    sinks = {("dead-letter", number): note for number in numbers}
    follower.load(settings, sinks, starts=follower.since(settings, sinks, now - HOUR))
    for cause, count in causes.most_common(10):
        text = f"{count:,} from {cause[0]} in the last hour, such as: {examples[cause]}"
        yield Check("dead letters", "warning", text)
    if not causes:
        yield Check("dead letters", "ok", "None in the last hour.")


def _ago(then: float, now: float) -> str:
    """
    >>> _ago(0, 100), _ago(55, 100), _ago(100, 700)
    ('at all', 'for 45 seconds', 'for 10 minutes')
    """
    if not then:
        return "at all"
    seconds = now - then
    return f"for {seconds:.0f} seconds" if seconds < 120 else f"for {seconds / 60:,.0f} minutes"
