"""A plain export of page views, as compact columns in time order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrec.arrays import Array
from streamrec.datasets import cells
from streamrec.datasets.ids import read_user_id
from streamrec.datasets.tables import Progress, Table, unwatched
from streamrec.errors import UserError
from streamrec.events.text import clean_title, fold_label

SESSION_GAP = 30 * 60.0


@dataclass(frozen=True, slots=True)
class PageViews:
    """Each array has an entry for each view. A code is an index into the list that goes with it.

    A session with no `user_id` is a reader of its own. Views that have neither id belong to the
    reader id "", which stands for nobody: they are anonymous, and have no next view.
    """

    times: Array  # float64 epoch seconds, ascending
    readers: Array  # int32 codes
    articles: Array  # int32 codes
    reader_ids: list[str]
    article_ids: list[str]
    context: dict[str, tuple[Array, list[str]]]  # int32 codes, -1 where empty, and their labels
    next_views: Array  # int32: the index of the same session's next view, or -1
    titles: dict[str, str]  # each article's latest, if the file has that column

    def __len__(self) -> int:
        return len(self.times)


def read_page_views(
    path: Path | str,
    context: Sequence[str] = (),
    zone: tzinfo = UTC,
    progress: Progress = unwatched,
) -> PageViews:
    """Read `user_id`, `article_id`, `timestamp`, `context`, and any `session_id` and `title`.

    The result does not depend on the file's format or on the order of its rows. The first bad row
    raises UserError, with its place and the cause.
    """
    required = ["user_id", "article_id", "timestamp", *context]
    table = Table(Path(path), str(path), required, ["session_id", "title"])
    clock = cells.TimeColumns(table, ["timestamp"], zone)
    time_parts, reader_parts, session_parts, article_parts, title_parts = [], [], [], [], []
    context_parts: dict[str, list[pa.Array]] = {name: [] for name in context}
    for batch in table.batches(progress):
        batch.columns.setdefault("session_id", pa.nulls(len(batch), pa.int8()))
        batch.columns.setdefault("title", pa.nulls(len(batch), pa.string()))
        title_parts.append(cells.texts(batch, "title").dictionary_encode())
        reader = cells.ids(batch, "user_id", read_user_id)
        session = cells.ids(batch, "session_id", read_user_id)  # "(not set)" is no session either
        article = cells.ids(batch, "article_id")
        time = clock.read(batch, "timestamp")
        cells.note_faults(batch, "timestamp", pa.array(np.isnan(time)), "is empty or zero")
        cells.note_faults(
            batch, "article_id", article.is_null(), "is empty; export only views of articles"
        )
        for name, parts in context_parts.items():
            parts.append(cells.ids(batch, name).dictionary_encode())
        if batch.faults:
            first = min(batch.faults)
            raise UserError(f"{table.place(batch, first)}: {batch.faults[first]}")
        if reader.null_count:
            reader = pc.coalesce(reader, pc.binary_join_element_wise("session", session, " "), "")
        time_parts.append(time)
        reader_parts.append(reader.dictionary_encode())
        session_parts.append(session.dictionary_encode())
        article_parts.append(article.dictionary_encode())
    if not time_parts:
        raise UserError(f"{path} has a header, but no page views")

    times = np.concatenate(time_parts)
    (readers, reader_ids), (sessions, _) = _codes(reader_parts), _codes(session_parts)
    articles, article_ids = _codes(article_parts)
    labelled = {name: _codes(parts, fold_label) for name, parts in context_parts.items()}
    titled, titles = _codes(title_parts, clean_title)
    order = _time_order(
        times, [readers, sessions, articles, *(c for c, _ in labelled.values()), titled]
    )
    latest, given = np.full(len(article_ids), -1), order[titled[order] >= 0]
    latest[articles[given]] = titled[given]
    times, readers, sessions = times[order], readers[order], sessions[order]
    next_views = _next_views(times, readers, sessions)
    if not reader_ids[0].as_py():
        next_views[readers == 0] = -1
    return PageViews(
        times,
        readers,
        articles[order],
        reader_ids.to_pylist(),
        article_ids.to_pylist(),
        {name: (codes[order], labels.to_pylist()) for name, (codes, labels) in labelled.items()},
        next_views,
        {article_ids[a].as_py(): titles[latest[a]].as_py() for a in np.flatnonzero(latest >= 0)},
    )


def _codes(
    parts: list[pa.Array], fold: Callable[[str], str] | None = None
) -> tuple[Array, pa.Array]:
    """Each row's index among the sorted distinct values, or -1 for null, and those values."""
    column = pa.chunked_array(parts).combine_chunks()
    values = column.dictionary
    if fold:
        folded = pa.array(map(fold, values.to_pylist()), pa.string()).dictionary_encode()
        column, values = folded.take(column.indices), folded.dictionary
    order = pc.sort_indices(values).to_numpy()
    ranks = np.full(len(values) + 1, -1, np.int32)
    ranks[order] = np.arange(len(values))
    return ranks[column.indices.fill_null(-1).to_numpy()], values.take(order)


def _time_order(times: Array, tie_breakers: list[Array]) -> Array:
    order = np.argsort(times, kind="stable")
    same = np.diff(times[order]) == 0
    tied = np.append(same, False) | np.append(False, same)
    rows = order[tied]
    order[tied] = rows[np.lexsort([key[rows] for key in reversed([times, *tie_breakers])])]
    return order


def _next_views(times: Array, readers: Array, sessions: Array) -> Array:
    """A session id counts within one reader. Where there is none, a long gap ends the session."""
    keys = readers.astype(np.int64) << 32 | (sessions + 1)
    grouped = np.argsort(keys, kind="stable")
    view, following = grouped[:-1], grouped[1:]
    soon = times[following] - times[view] <= SESSION_GAP
    continues = (keys[view] == keys[following]) & (soon | (sessions[view] >= 0))
    next_views = np.full(len(times), -1, np.int32)
    next_views[view[continues]] = following[continues]
    return next_views
