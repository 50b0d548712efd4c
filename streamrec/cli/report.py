"""`streamrec report`."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer
from rich.console import RenderableType
from rich.table import Table

from streamrec.cli.options import duration_option, id_option, with_settings
from streamrec.cli.output import JsonFlag, counted, finish, printable, stderr
from streamrec.cli.period import Since, Until, Zone, period
from streamrec.errors import UserError
from streamrec.settings import Connection, Settings

if TYPE_CHECKING:
    from streamrec.evaluation.showings import Showings


@with_settings(Connection)
def report(
    connection: Connection,
    since: Since = None,
    until: Until = None,
    timezone: Zone = "UTC",
    placement: Annotated[
        str | None, id_option("Only this placement, with its variants.", "TEXT")
    ] = None,
    site: Annotated[str | None, id_option("Only this site.", "NAME")] = None,
    metric: Annotated[
        str, typer.Option(metavar="clicks|conversions", help="What judges an experiment.")
    ] = "clicks",
    confidence: Annotated[float, typer.Option(help="The level of every interval.")] = 0.95,
    attribution_window: Annotated[
        float, duration_option("As the service has it.")
    ] = Settings.attribution_window,
    as_json: JsonFlag = False,
) -> None:
    """From the service's log: the lift over the holdout, what was shown, and what converted."""
    from streamrec.bandit.experiments import Experiments
    from streamrec.bandit.ledger import Sheet
    from streamrec.evaluation import showings
    from streamrec.evaluation.lift import Tally
    from streamrec.evaluation.lift_summary import summarise
    from streamrec.evaluation.variants import METRICS, compare
    from streamrec.events.text import fold_label
    from streamrec.service.deployment import Deployment
    from streamrec.state.outcomes import Converted

    if not 0.5 <= confidence <= 0.999:
        raise UserError(f"--confidence is from 0.5 to 0.999, such as 0.95, not {confidence:g}")
    if metric not in METRICS:
        raise UserError(f"--metric is one of {', '.join(METRICS)}, not {metric!r}")
    (start, end), site = period(since, until, timezone), site and fold_label(site)
    tally = Tally(start, end, placement, attribution_window, site)
    deployment = Deployment(connection)
    experiments = Experiments()
    sheet = Sheet(math.inf, start, end)

    def take(outcome: Any) -> None:
        tally.add(outcome)
        sheet.add(outcome)
        visit = getattr(outcome.touch if isinstance(outcome, Converted) else outcome, "visit", None)
        if placement and visit and tally.in_range(visit):
            experiments.add(outcome)

    with stderr.status("Reading the outcomes"):
        deployment.outcomes(take)
        catalog = deployment.catalog()
    experiment = catalog.placements.experiment(placement) if placement else None
    covered = max(start, min(tally.first, time.time())), min(end, time.time())
    shown = showings.summarise(sheet.counts(), catalog, *covered, site, placement)
    result: dict[str, Any] = {**summarise(tally, confidence), "variants": {}, "experiment": None}
    if experiment:
        counts = experiments.of(experiment.placement, experiment.version)
        result["experiment"] = msgspec.to_builtins(compare(experiment, counts, confidence, metric))
        result["variants"] = result["experiment"].pop("variants")
    result["shown"] = msgspec.to_builtins(shown)
    result["conversions"] = result["shown"].pop("conversions")
    finish(result, as_json, *_for_people(result), *_shown(shown), *_variants(result))


def _shown(shown: "Showings") -> Iterator[RenderableType]:
    if shown.showings:
        yield (
            f"\nOf {shown.showings:,} showings, the top ten stories had {shown.top_ten_share:.1%} "
            f"and pins {shown.pinned_share:.1%}."
        )
        table = _table("section", "showings", "stories", "reads")
        for each in shown.sections[:20]:
            shares = each.showings, each.stories, each.reads
            table.add_row(printable(each.section or "none"), *(f"{share:.1%}" for share in shares))
        yield table
        yield f"{shown.unshown_count:,} of {shown.stories:,} live stories were shown to nobody."
        yield from (f"  {printable(story.title)}" for story in shown.unshown[:5])
    if (found := shown.conversions).total:
        yield f"\n{found.total:,} conversions, of which {found.credited:,} followed a click."
        stories = [(s.title or s.article_id, s.conversions) for s in shown.converting]
        for heading, rows in (("story", stories), ("placement", found.by_placement.items())):
            table = _table(heading, "conversions")
            for name, count in rows:
                table.add_row(printable(name or "none"), f"{count:,}")
            yield from [table] * bool(rows)


def _variants(result: dict[str, Any]) -> Iterator[RenderableType]:
    if not (experiment := result["experiment"]):
        return
    yield f"\nThe experiment from {experiment['started_at']} to {experiment['ended_at'] or 'now'}:"
    table = _table(
        "variant", "visits", "clicks", "a visit", "reading", "conversions", "lift", "interval"
    )
    for name, found in result["variants"].items():
        table.add_row(
            printable(name),
            f"{found['visits']:,}",
            f"{found['clicks']:,}",
            f"{found['ctr'] or 0:.3f}",
            f"{found['seconds_per_visit'] or 0:.1f} s",
            f"{found['conversions']:,}",
            "" if found["lift"] is None else f"{found['lift']:+.1%}",
            _lift_bounds(found),
        )
    yield from (table, printable(experiment["verdict"]))


def _for_people(result: dict[str, Any]) -> Iterator[RenderableType]:
    interval = f"{100 * result['confidence']:g}% interval"
    if result["visits"]:
        yield f"{result['visits']:,} visits, {result['first_visit']} to {result['last_visit']}"
    if result["policies"]:
        table = _table("policy", "slots shown", "clicks", "click rate", interval, "read a slot")
        for name, found in result["policies"].items():
            counts = f"{found['impressions']:,}", f"{found['clicks']:,}"
            reading = f"{found['seconds_per_slot']:.2f} s"
            table.add_row(printable(name), *counts, *_rate(found), reading)
        yield from ("", table)
    if (gain := result["lift"])["value"] is not None or gain["low"] is not None:
        value = "the holdout has no click" if gain["value"] is None else f"{gain['value']:+.1%}"
        bounds = f" ({interval} by reader: {_lift_bounds(gain)})" if _lift_bounds(gain) else ""
        yield f"\nLift in click rate over the holdout ({result['baseline']}): {value}{bounds}"
    if result["slot_1"]:
        yield "\nEstimates for slot 1 only, had another policy chosen it:"
        table = _table("policy", "estimator", "click rate", interval, "effective samples")
        for name, estimators in result["slot_1"].items():
            for estimator, found in estimators.items():
                size = f"{found['effective_sample_size']:,.0f}"
                table.add_row(name, estimator, *_rate(found), size)
        yield table
    if left_out := result["left_out"]:
        yield f"\nLeft out: {counted(left_out)}."
    yield from result["notes"]


def _lift_bounds(found: dict[str, Any]) -> str:
    if found["low"] is None:
        return ""
    upper = "or more" if found["high"] is None else f"to {found['high']:+.1%}"
    return f"{found['low']:+.1%} {upper}"


def _table(*headings: str) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _rate(found: dict[str, Any]) -> tuple[str, str]:
    return (
        "no data" if found["ctr"] is None else f"{found['ctr']:.2%}",
        "too little data" if found["low"] is None else f"{found['low']:.2%} to {found['high']:.2%}",
    )
