"""`streamrec evaluate` on a file of page views."""

from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from threadpoolctl import threadpool_limits

from streamrec.cli.stages import counting, stages
from streamrec.datasets.articles import read_articles
from streamrec.datasets.page_views import read_page_views
from streamrec.evaluation import next_read
from streamrec.evaluation.texts import encode_titles
from streamrec.intervals import Mean, mean_by_reader, summary
from streamrec.nrms.model import Model


def evaluate_page_views(
    path: Path,
    model: Model,
    score_from: float,
    zone: tzinfo,
    alpha: float,
    articles_file: Path | None,
    context: list[str],
) -> tuple[dict[str, Any], list[RenderableType]]:
    """The result for `--json`, and for people."""
    with stages() as stage:
        views = read_page_views(path, context, zone, partial(stage, "Reading the file"))
        next_read.check_scorable(views, score_from)
        listed = read_articles(articles_file, zone) if articles_file else None
        articles = next_read.catalog_of(views, listed)

        titles = {each.article_id: each.title for each in articles if each.title}
        summaries = {each.article_id: each.summary for each in articles}
        advance = counting(stage, "Encoding titles", len(titles))
        vectors = encode_titles(titles, model, advance, summaries)

        advance = counting(stage, "Ranking", len(views))
        with threadpool_limits(1):  # the matrices are too small to share out
            readers, slots = next_read.score_next_reads(
                views, articles, vectors, model, score_from, alpha, advance
            )

    rates = next_read.hit_rates(slots)
    table = {
        policy: {metric: mean_by_reader(rates[metric][:, column], readers) for metric in rates}
        for column, policy in enumerate(next_read.POLICIES)
    }
    result = {"views": len(readers), **summary(table, readers), "model": model.id}
    notes = [
        f"Scored the next read after {result['views']:,} views by {result['readers']:,} readers. "
        "Intervals are 95%, over readers."
    ]
    if not titles:
        notes.append("With no --articles or `title` column, streamrec has no titles to go by.")
    if unlisted := listed and set(views.article_ids) - {each.article_id for each in listed}:
        notes.append(f"Viewed, but not in {articles_file}, so never offered: {len(unlisted):,}.")
    return result, [_table(table), *notes]


def _table(means: dict[str, dict[str, Mean]]) -> Table:
    table = Table("Policy", "HR@10", "MRR@10", "Over most-read", box=None, pad_edge=False)
    baseline = means[next_read.POLICIES[0]]
    for name, row in means.items():
        ratios = (f"{row[metric].mean / baseline[metric].mean:.2f}×" for metric in row)
        over = " and ".join(ratios) if row is not baseline and baseline["hr10"].mean else ""
        table.add_row(name, *(f"{each.mean:.3f}±{each.margin:.3f}" for each in row.values()), over)
    return table
