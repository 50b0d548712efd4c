"""Ids as files hold them, once a spreadsheet or a data frame has taken them for numbers."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import UTC
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from streamrec.datasets.tables import SEPARATORS, Table, column_key, text_lines
from streamrec.errors import UserError
from streamrec.events.fields import KINDS, MAX_ID
from streamrec.events.refusals import Unusable

# What databases, data frames, spreadsheets, scripts and analytics write for no value.
_NULLS = r"\N NULL null (null) None NaN nan NaT <NA> #N/A N/A n/a undefined"
NULLS = frozenset([*_NULLS.split(), "(not set)"])
_FORMATTED = re.compile(r"(\d{1,3}(?:,\d{3})+)(?:\.0+)?|(-?\d+)[.,]0+")
_EXPONENT = re.compile(r"\d([.,]\d+)?[eE]\+(\d+)")
_TOP = 4096  # bytes, in which a header is looked for


def read_id(text: str) -> str:
    """Undo a number's formatting. Raises ValueError for an id that is too long or was rounded.

    >>> [read_id(text) for text in ("42.0", "1,043", "1e+05", "007", "4.2")]
    ['42', '1043', '100000', '007', '4.2']
    """
    if len(text) > MAX_ID:
        raise ValueError(f"{text[:60]!r}… has more than {MAX_ID} characters")
    if match := _FORMATTED.fullmatch(text):
        return (match[1] or match[2]).replace(",", "")
    if match := _EXPONENT.fullmatch(text):
        # R writes 100000 as 1e+05. A spreadsheet uses an exponent, and rounds, from 12 digits.
        if int(match[2]) > 10 or "," in text:
            raise ValueError(f"{text!r} has lost digits; export this column as text")
        return str(round(Decimal(text)))
    return text


def read_user_id(text: str) -> str | None:
    """As in an event, so None for a placeholder such as `(not set)`. Raises as `read_id` does."""
    try:
        return None if text in NULLS else KINDS["user_id"].read(read_id(text), UTC)
    except Unusable:
        return None


class ListedReader(NamedTuple):
    written: str
    user_id: str | None  # as it is understood; None for a placeholder
    fields: dict[str, Any]  # a visit's, from a table's other columns


def listed_readers(path: Path, fields: Sequence[str] = ()) -> Iterator[ListedReader]:
    """Those in a table with a `user_id` column, or in a file of one id to a line."""
    with path.open("rb") as file:
        top = file.read(_TOP)
    cells = re.split(f"[{SEPARATORS}\r\n]", top.decode(errors="replace"))
    is_table = top.startswith((b"PAR1", b"PK\3\4", b"\x1f\x8b")) or "userid" in map(
        column_key, cells
    )
    for where, written, others in _rows(path, fields) if is_table else _lines(path):
        try:
            for name, text in others.items():
                sent = re.split("[,;|]", text) if name == "entitlements" else text
                others[name] = KINDS[name].read(sent, UTC)
            yield ListedReader(written, read_user_id(written), others)
        except ValueError as error:
            raise UserError(f"{where}: {error}") from None


def _rows(path: Path, fields: Sequence[str]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    table = Table(path, str(path), ["user_id"], fields)
    for batch in table.batches():
        columns = {name: column.to_pylist() for name, column in batch.columns.items()}
        for index in range(len(batch)):
            if fault := batch.faults.get(index):
                raise UserError(f"{table.place(batch, index)}: {fault}")
            cells = {name: _text(column[index]) for name, column in columns.items()}
            written = cells.pop("user_id")
            yield (
                table.place(batch, index),
                written,
                {n: t for n, t in cells.items() if t and t not in NULLS},
            )


def _text(cell: Any) -> str:
    return (
        ",".join(map(_text, cell))
        if isinstance(cell, list)
        else ""
        if cell is None
        else str(cell).strip()
    )


def _lines(path: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A line with several columns is refused: to take the wrong one would look like success."""
    with path.open("rb") as file:
        for number, text in enumerate(text_lines(file, str(path)), 1):
            line, where = text.strip().rstrip(SEPARATORS + " "), f"{path}, line {number}"
            quoted = re.fullmatch(r'"((?:[^"]|"")*)"', line)
            if not quoted and re.search('[,;\t\0]|^"', line):
                raise UserError(
                    f"{where}: has several columns or an open quote; give one id to a line, or "
                    "head their column user_id"
                )
            if line:
                yield where, quoted[1].replace('""', '"').strip() if quoted else line, {}


def whom_to_erase(listed: Mapping[str, str | None], known: Container[str]) -> list[str]:
    """An id may really be the text `10045.0`, or `nan`. The stored readers say what is meant."""
    ids = []
    for written, understood in listed.items():
        if understood and written != understood and written in known and understood in known:
            raise UserError(
                f"{written!r} and {understood!r} are both readers, and the file may mean either; "
                "take it out of the file, and give the right one as an argument"
            )
        ids.append(written if written in known else understood)
    return list(dict.fromkeys(filter(None, ids)))
