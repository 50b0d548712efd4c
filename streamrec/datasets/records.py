"""What a click log holds, whichever publisher's files it came from."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class LoggedArticle:
    """An article. Whatever the files do not say is None."""

    title: str | None = None
    section: str | None = None
    published_at: float | None = None


@dataclass(frozen=True, slots=True)
class LoggedVisit:
    """One showing of `candidates`, which are distinct, and those of them that were `clicked`.

    `time` is in epoch seconds. `history` is oldest first, and holds nothing from after `time`.
    `article_id` is the page being read, and `context` is as a visit's.
    """

    visit_id: str
    user_id: str | None
    time: float
    history: tuple[str, ...]
    candidates: tuple[str, ...]
    clicked: tuple[str, ...]
    article_id: str | None = None
    context: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """All that one reader read, wherever they found it, oldest first."""

    user_id: str
    articles: tuple[str, ...]
    times: tuple[float, ...]


@dataclass(slots=True)
class Log:
    """Visits in time order, and an article for every id that they mention."""

    articles: dict[str, LoggedArticle]
    visits: list[LoggedVisit]
    readings: list[Reading] = field(default_factory=list)  # where the files time the reads
