"""Compares the stored state with the oracle, and the bandit with a fresh fold of `outcomes`.

The service's code is used only to open its stored records.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamrec.bandit import features, reads
from streamrec.bandit.shared import HALF_LIFE
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.readers.partition import Readers, visit_key
from streamrec.settings import Settings
from streamrec.state.labels import PINNED
from streamrec.state.messages import Answered, unpack_arrivals
from streamrec.state.outcomes import Clicked, Converted, Dwelt, Served, Shown, unpack_outcomes
from tests.faults.oracle import Oracle, differences

# Of a matrix's largest entry. Another order of summing gives about 1e-14, and one showing too many
# in a million gives about 1e-6.
TOLERANCE = 1e-10


@dataclass
class Audit:
    oracle: Oracle
    problems: list[str]
    largest_error: float | None
    expired: int  # slates
    choices: int
    stuck: Sequence[str] = ()  # processes


def audit(logs, rules, logged_by_api, catalog=True, choices=None):
    """Call it once the load has stopped and the service has settled."""
    oracle = Oracle(logs.read, logs.prefix, rules, logged_by_api)
    tables, waiting, snapshot = _stored_state(logs)
    state_time = time.time()
    logged, lessons, reading_times = _read_outcomes(logs)
    expected_counts, counts = dict(oracle.counts), _counts(snapshot.shared, waiting)
    if resent := _resent_by_api(logs):
        expected_counts["visit", "duplicate"] = oracle.counts["visit", "duplicate"] + resent
    if rules.upgraded:  # the last release counted no reads, and its sums were of other features
        errors = {}
        del expected_counts["reads"], counts["reads"]
    else:
        errors = _errors(snapshot, lessons)
    still_open = {key for table in tables.values() for its in table.open.values() for key in its}
    expired = [at for key, at in oracle.arrivals.items() if visit_key(*key) not in still_open]
    timed = {slot: ms for slot, ms in oracle.reading_times.items() if ms}
    problems = [
        *oracle.problems,
        *_check_histories(tables, oracle),
        *_check_conversions(logs, oracle),
        *_check_choices(tables, choices or {}),
        *differences("counts", expected_counts, counts),
        *differences("outcomes", {key: [ids] for key, ids in oracle.slates.items()}, logged),
        *differences("reading times", timed, reading_times),
        *(() if rules.upgraded else _check_reads(snapshot, oracle)),
        *(_check_catalog(logs, oracle) if catalog else ()),
    ]
    if early := sum(at > state_time - rules.window for at in expired):
        problems.append(f"open slates: {early} were closed before their time")
    if wrong := [name for name, error in errors.items() if not error <= TOLERANCE]:
        problems.append(f"sums: {len(wrong)} of {len(errors)} differ, such as {wrong[:4]}")
    return Audit(
        oracle, problems, max(errors.values(), default=None), len(expired), len(choices or ())
    )


def _stored_state(logs):
    """The readers, how many clicks wait for a visit, and the bandit, all as of one moment.

    Such clicks go on expiring. One that does so between the two reads would be counted in both.
    """
    tables, snapshot = defaultdict(lambda: Readers(Settings())), Snapshot()
    reached, waiting = {}, None

    def new_records(name):
        starts, reached[name] = reached.get(name), logs.ends(name)
        return logs.read(name, starts, reached[name])

    while True:
        for record in new_records("reader-state"):
            tables[record.partition].load(record.key, record.value)
        before = waiting
        waiting = sum(len(each) for table in tables.values() for each in table.early.values())
        if waiting == before:
            return tables, waiting, snapshot
        logs.wait_until_consumed("learner", "outcomes", lambda: None)
        for record in new_records("bandit-state"):
            snapshot.apply(record.key, record.value)


def _resent_by_api(logs):
    """After a timeout its producer can write a slate twice, which the ranker counts as a repeat."""
    visit_ids = [
        arrival.event.visit.visit_id
        for record in logs.read("reader-events")
        for arrival in unpack_arrivals(record.value)
        if isinstance(arrival.event, Answered)
    ]
    return len(visit_ids) - len(set(visit_ids))


def _counts(state, waiting):
    counts = Counter({n: getattr(state, n) for n in ("visits", "impressions", "clicks", "reads")})
    counts["conversions"] = state.conversions[0]
    for kind, causes in state.unlearned.items():
        counts.update({(kind, cause): number for cause, number in causes.items()})
    counts["click", "unmatched"] += waiting + counts.pop(("click", "late"), 0)
    del counts["impression", "duplicate"]  # it depends on whether a click came first
    return dict(+counts)


def _check_histories(tables, oracle):
    found = {
        key[1:].decode(): history
        for table in tables.values()
        for key, reader in table.readers.items()
        if (history := reader.reads())
    }
    expected = {reader: list(history) for reader, history in oracle.histories.items()}
    return differences("histories", expected, found)


def _check_conversions(logs, oracle):
    """What is logged of each, less what is taken back, is one conversion with the right story."""
    net, found = Counter(), defaultdict(list)
    for record in logs.read("outcomes"):
        for each in unpack_outcomes(record.value):
            if isinstance(each, Converted):
                key = each.user_id, each.conversion_id
                net[key, oracle.conversions.get(key) and each.touch and each.touch.article_id] += (
                    each.count
                )
    for (key, article_id), count in net.items():
        found[key] += [article_id] * abs(count)
    return differences("conversions", {k: [a] for k, a in oracle.conversions.items()}, found)


def _check_choices(tables, choices):
    """`choices` is as `Callers` has it."""
    muted = {
        (key[1:].decode(), tag)
        for table in tables.values()
        for key, reader in table.readers.items()
        for tag in (reader.preferences.mute.tags if reader.preferences else ())
    }
    return differences("preferences", choices, {choice: choice in muted for choice in choices})


def _check_reads(snapshot, oracle):
    """Each article's decayed count, to a hundredth of a read."""
    now, life = time.time(), reads.HALF_LIVES[reads.LAST_3H]
    found = snapshot.reads.reads(list(oracle.reads), now)[0][reads.LAST_3H]
    expected = [np.exp2((np.array(times) - now) / life).sum() for times in oracle.reads.values()]
    wrong = np.count_nonzero(np.abs(found - expected) > 0.01)
    return [f"read counts: {wrong} of {len(found)} differ"] if wrong else []


def stored_catalog(logs):
    catalog = Catalog()
    for record in logs.read("catalog"):
        catalog.apply(record.key, record.value)
    return catalog


def _check_catalog(logs, oracle):
    catalog = stored_catalog(logs)
    found = {name: "live" for name in catalog.entries if catalog.is_live(name, time.time())}
    return differences("catalog", dict.fromkeys(oracle.live_articles, "live"), found)


def _read_outcomes(logs):
    """Each visit's slates, the rows that teach by model, article and reward, and reading times."""
    logged, lessons = defaultdict(list), defaultdict(lambda: defaultdict(lambda: ([], [])))
    reading_times = Counter()
    for record in logs.read("outcomes"):
        for outcome in unpack_outcomes(record.value):
            if not isinstance(outcome, Served | Shown | Clicked | Dwelt):
                continue
            visit, slots, kind = outcome.visit, outcome.slots, type(outcome)
            key = visit.user_id, visit.visit_id
            if kind is Served:
                logged[key].append(slots.article_ids)
            if kind is Dwelt:
                reading_times[key, slots.article_ids[0]] += outcome.ms - outcome.before_ms
            elif not visit.unlearned and (kind is not Served or visit.shown):
                for slot, article_id in enumerate(slots.article_ids):
                    if slots.reasons[slot] != PINNED:
                        row = slots.take([slot]).rows, visit.arrival, visit.visibility
                        lessons[slots.model][article_id][kind is Clicked].append(row)
    return logged, lessons, reading_times


def _columns(lessons, faded_to):
    """A row is a slot's exposure, x and z. Returns weights as showings and as clicks, x and z."""
    width, joined = 1 + features.OWN + len(features.SHARED), b"".join(row for row, *_ in lessons)
    table = np.frombuffer(joined, np.float16).astype(np.float64).reshape(-1, width)
    times, visibility = np.hsplit(np.array([rest for _, *rest in lessons]).reshape(-1, 2), 2)
    x, z = np.hsplit(table[:, 1:], [features.OWN])
    fading, factor = 2 ** ((times - faded_to) / HALF_LIFE), np.exp(z[:, [features.NETWORK_AT]])
    return table[:, :1] * visibility * factor * fading, fading, x, z


def _errors(snapshot, lessons):
    """The relative error of every stored matrix."""
    own, shared, errors = features.OWN, len(features.SHARED), {}

    def compare(name, expected, found):
        errors[name] = float(np.abs(found - expected).max() / (np.abs(expected).max() or 1))

    for model in lessons.keys() | snapshot.shared.models.keys():
        stored, state = snapshot.sums.get(model, {}), snapshot.shared.models.get(model)
        if not state or stored.keys() != lessons[model].keys():
            errors[f"the articles of {model}"] = np.inf
            continue
        totals, explained = np.zeros((2, shared, shared + 1))
        for article_id, (shown, clicked) in lessons[model].items():
            weight, _, x, z = _columns(shown, snapshot.shared.faded_to)
            _, reward, clicked_x, clicked_z = _columns(clicked, snapshot.shared.faded_to)
            clicked_x, clicked_z = reward * clicked_x, reward * clicked_z
            A, B, b = x.T @ (weight * x), x.T @ (weight * z), clicked_x.sum(axis=0)[:, None]
            found = np.hsplit(snapshot.article_sums(model, [article_id])[0], [own, -1])
            for name, *pair in zip("ABb", (A, B, b), found, strict=True):
                compare(f"{name} of {article_id}", *pair)
            totals += np.column_stack([z.T @ (weight * z), clicked_z.sum(axis=0)])
            ridge = features.RIDGE / snapshot.shared.rate
            explained += B.T @ np.linalg.solve(A + ridge * np.eye(own), np.hstack([B, b]))
        compare("shared totals", totals, np.frombuffer(state.totals).reshape(totals.shape))
        compare(
            "A0 and b0", totals - explained, np.frombuffer(state.evidence).reshape(totals.shape)
        )
    return errors
