"""Reads MIND and EB-NeRD folders, or a file of page views, into one log."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from pathlib import Path

from streamrec.datasets.articles import read_articles
from streamrec.datasets.checks import warnings_about
from streamrec.datasets.ebnerd import read_ebnerd
from streamrec.datasets.folders import file_in
from streamrec.datasets.mind import read_mind
from streamrec.datasets.page_views import read_page_views
from streamrec.datasets.readings import READS, gathered, read_reads, rows_of, rows_of_views
from streamrec.datasets.records import Log, LoggedArticle, LoggedVisit
from streamrec.errors import UserError

__all__ = ["Log", "LoggedArticle", "LoggedVisit", "read_logs", "read_views"]

logger = logging.getLogger(__name__)

_READERS = {"behaviors.tsv": read_mind, "behaviors.parquet": read_ebnerd}
_UNKNOWN = LoggedArticle()


def read_logs(folders: Sequence[Path], zone: tzinfo = UTC) -> Log:
    """Merge the folders' visits in time order; ties keep the order of the folders and files.

    Times with no offset are read in `zone`. A visit id that is already taken gains a suffix such
    as `#2`. Raises UserError with the file, line and cause, and logs a warning for each flaw
    that would make figures misleading.
    """
    log = Log({}, [])
    taken: set[str] = set()
    for folder in {folder.resolve(): folder for folder in folders}.values():
        part = _read_folder(folder, zone)
        for article_id, article in part.articles.items():
            if article.title or log.articles.get(article_id, _UNKNOWN).title is None:
                log.articles[article_id] = article
        for article_id in sorted(_mentioned(part.visits) - log.articles.keys()):
            log.articles[article_id] = _UNKNOWN
        log.readings += part.readings
        repeats: dict[str, int] = {}
        for visit in part.visits:
            name = visit.visit_id
            while name in taken:
                repeats[visit.visit_id] = repeats.get(visit.visit_id, 1) + 1
                name = f"{visit.visit_id}#{repeats[visit.visit_id]}"
            taken.add(name)
            log.visits.append(visit if name == visit.visit_id else replace(visit, visit_id=name))
    log.visits.sort(key=lambda visit: visit.time)
    log.readings = gathered(rows_of(log.readings))
    for warning in warnings_about(log):
        logger.warning(warning)
    return log


def read_views(path: Path, articles: Path | None, zone: tzinfo = UTC) -> Log:
    """A file of page views, with titles from its own column or from a table of articles."""
    views = read_page_views(path, zone=zone)
    listed = (
        {each.article_id: each.title for each in read_articles(articles, zone)} if articles else {}
    )
    if not (titles := views.titles | {name: title for name, title in listed.items() if title}):
        raise UserError(f"{path} has no titles; give it a `title` column, or add --articles")
    known = {name: LoggedArticle(titles.get(name)) for name in views.article_ids}
    return Log(known, [], gathered(rows_of_views(views)))


def _read_folder(folder: Path, zone: tzinfo) -> Log:
    if not folder.is_dir():
        cause = "is a file; give the folder that holds it" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {cause}")
    for name, read in _READERS.items():
        if (path := file_in(folder, name)).is_file():
            log = read(folder, zone)
            if (folder / READS).is_file():
                log.readings = gathered(read_reads(folder / READS))
            if not log.visits and not log.readings:
                raise UserError(f"{path} holds no impressions")
            return log
    inside = sorted(
        str(file.parent) for file in folder.glob("*/*") if file.name.lower() in _READERS
    )
    hint = f"; did you mean {' '.join(inside)}?" if inside else ""
    raise UserError(f"{folder} has no behaviors.tsv (MIND) or behaviors.parquet (EB-NeRD){hint}")


def _mentioned(visits: list[LoggedVisit]) -> set[str]:
    ids = {visit.article_id for visit in visits if visit.article_id is not None}
    ids.update(*{id(visit.history): visit.history for visit in visits}.values())
    for visit in visits:
        ids.update(visit.candidates)
    return ids
