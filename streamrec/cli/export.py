"""`streamrec export`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from streamrec.cli.options import with_settings
from streamrec.cli.output import JsonFlag, counted, finish, stderr
from streamrec.cli.period import Since, Until, Zone, period
from streamrec.errors import UserError
from streamrec.settings import Connection


@with_settings(Connection)
def export(
    connection: Connection,
    out: Annotated[Path, typer.Option(help="The folder to write.", file_okay=False)],
    since: Since = None,
    until: Until = None,
    timezone: Zone = "UTC",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the folder's files.")
    ] = False,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="No MIND files, which are built in memory.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the service's own log: as a MIND folder for `train`, and as Parquet tables.

    Erased readers are left out.
    """
    from streamrec.datasets import export
    from streamrec.evaluation import warehouse

    start, end = period(since, until, timezone)
    names = warehouse.FILES + export.FILES * (not tables_only)
    if not overwrite and (taken := [out / name for name in names if (out / name).exists()]):
        raise UserError(f"{taken[0]} exists; choose another --out, or add --overwrite")
    result = (
        {"out": None, "left_out": {}}
        if tables_only
        else read_deployment(connection, out, start, end)
    )
    causes, lines = counted(Counter(result["left_out"])), []
    if result["out"]:
        lines.append(
            "Wrote {visits:,} visits by {readers:,} readers, with {clicks:,} clicks, {reads:,} "
            "reads and {articles:,} articles, to {out}".format(**result)
        )
    if causes:
        lines.append(f"Visits left out of the MIND files: {causes}.")
    if untitled := result.get("articles_without_title"):
        lines.append(f"{untitled:,} articles have no title: retracted, or not in the catalog.")
    tables = _write_tables(connection, out, start, end)
    if not result["out"] and not tables:
        why = f" (left out: {causes})" if causes else ""
        raise UserError(f"the log has no visit to export{why}; nothing was written")
    if tables:
        lines.append(f"Wrote Parquet tables of {counted(tables)} to {out}")
    finish(result | {"out": str(out), "tables": tables}, as_json, *lines)


def _write_tables(connection: Connection, out: Path, start: float, end: float) -> dict[str, int]:
    from streamrec.evaluation.warehouse import TABLES, Warehouse
    from streamrec.service.deployment import Deployment

    with stderr.status("Writing the tables"):
        deployment = Deployment(connection)
        is_erased = deployment.erased()
        catalog, snapshot = deployment.state()
        with Warehouse(out, catalog, snapshot.trials, is_erased, start, end) as tables:
            deployment.outcomes(tables.add)
            tables.finish()
    return {name: tables.counts[name] for name in TABLES} if tables.counts else {}


def read_deployment(connection: Connection, out: Path, start: float, end: float) -> dict[str, Any]:
    """Write the folder, and count what it holds. With nothing to write, `out` is None there."""
    from streamrec.datasets.export import Exporter, write_mind
    from streamrec.service.deployment import Deployment

    with stderr.status("Reading the log"):
        deployment = Deployment(connection)
        # In this order, an erasure that a ranker applies meanwhile is met by a later step.
        leaving = deployment.queued_erasures()
        exporter = Exporter(deployment.readers(), leaving, start, end)
        deployment.outcomes(exporter.add)
        readings, visits, left_out = exporter.readings(), exporter.visits(), +exporter.left_out
        if not visits and not any(len(reading.articles) > 1 for reading in readings):
            return {"out": None, "left_out": dict(left_out)}
        articles, untitled = write_mind(out, visits, deployment.catalog(), readings)
    return {
        "out": str(out),
        "visits": len(visits),
        "readers": len({visit.user_id for visit in visits} - {None}),
        "clicks": sum(len(visit.clicked) for visit in visits),
        "reads": sum(len(reading.articles) for reading in readings),
        "articles": articles,
        "articles_without_title": untitled,
        "left_out": dict(left_out),
    }
