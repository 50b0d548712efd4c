"""The records of `outcomes`: what rankers tell the learner, and what `report` and `export` read."""

import msgspec
from msgspec import Struct, field

from streamrec.state.codec import unpack

SITE_LABEL = "site="  # begins the label of a read's context that names its site


class Placed(Struct, array_like=True, frozen=True, gc=False):
    """The stored placement that shaped a slate."""

    version: int
    variant: str | None
    experiment: int  # the version at which its experiment began, or 0


class VisitRecord(Struct, array_like=True, gc=False):
    """What every outcome of one visit says about it."""

    arrival: float
    unlearned: str | None  # one of CAUSES if the visit teaches nothing; then its slots have no rows
    visit_id: str
    user_id: str | None
    placement: str | None
    shown: bool  # its slate counts as shown when served; otherwise only as impressions report it
    choices: int  # how many articles slot 1 was drawn from; 0 where a pin had a say
    matching_rivals: int  # bit i is set if RIVALS[i] would have put the same article in slot 1
    visibility: float = 1.0  # its audience's, which weighs its showings
    placed: Placed | None = None
    usual_worth: float | None = None  # of a click until its reading time comes, if that matters
    # Only for a caller with no key: the articles that its address had taught enough about.
    capped: list[str] | None = None
    site: str | None = None
    window: float | None = None  # its attribution window, if that is not the service's
    mail: bool = False  # it counts as shown once opened, and teaches only through its reads
    converted: list[str] | None = None  # the kinds of conversion that its reader had already

    @property
    def teaches(self) -> bool:
        return not self.unlearned and not self.mail


class Slots(Struct, array_like=True, omit_defaults=True, gc=False):
    """Articles that one policy put before a reader, with the features that they had then."""

    model: str
    policy: str
    article_ids: list[str]
    reasons: bytes  # uint8 for each article
    propensities: bytes  # float32 for each article
    rows: bytes  # one for each article, as `bandit.rows` lays them out
    columns: bytes  # the `column_names` of the rows' features
    positions: list[int] | None = None  # where they are not 1, 2, ...
    headlines: bytes = b""  # if any has a test: one of `readers.assignments` for each article

    def take(self, indexes: list[int]) -> "Slots":
        """Only the articles at these indexes, in the positions that they have."""

        def pick(joined: bytes) -> bytes:
            width = len(joined) // max(1, len(self.article_ids))
            return b"".join([joined[i * width : (i + 1) * width] for i in indexes])

        return msgspec.structs.replace(
            self,
            article_ids=[self.article_ids[i] for i in indexes],
            reasons=pick(self.reasons),
            propensities=pick(self.propensities),
            rows=pick(self.rows),
            headlines=pick(self.headlines),
            positions=[self.positions[i] if self.positions else i + 1 for i in indexes],
        )


class Served(Struct, array_like=True, tag=1, gc=False):
    """A visit was answered with this slate."""

    visit: VisitRecord
    slots: Slots
    causes: bytes = b""  # each slot's place in SLOT_CAUSES


class Shown(Struct, array_like=True, tag=2, gc=False):
    """Articles of a visit that were reported as seen for the first time."""

    visit: VisitRecord
    slots: Slots
    implied: bool  # only its click says that it was seen, so its policy and position are guesses


class Clicked(Struct, array_like=True, tag=3, gc=False):
    """The first click on one slot, inside the attribution window."""

    visit: VisitRecord
    slots: Slots  # just that one
    implied: bool  # as its showing was
    time: float


class Dwelt(Struct, array_like=True, tag=9, gc=False):
    """A click's reading time has grown."""

    visit: VisitRecord
    slots: Slots  # just that one
    before_ms: int
    ms: int


class Touch(Struct, array_like=True, gc=False):
    """A click on a slate, to which a conversion may be credited."""

    visit: VisitRecord
    article_id: str
    time: float


class Converted(Struct, array_like=True, tag=12, gc=False):
    """A conversion. If a better click comes later, it is taken back and logged again."""

    conversion_id: str
    user_id: str
    kind: str
    article_id: str | None  # as it was sent
    time: float
    touch: Touch | None = None  # what it is credited to
    count: int = 1  # -1 takes it back


class Relabelled(Struct, array_like=True, tag=7, gc=False):
    """The policy and position of a showing that its click implied, as the page reported them."""

    visit: VisitRecord
    slots: Slots


class Read(Struct, array_like=True, omit_defaults=True, tag=4, gc=False):
    """A reader read an article, wherever they found it."""

    user_id: str | None
    article_id: str
    time: float
    counts: bool = False  # for the site, as a repeat does not; only then are the rest given
    earlier: list[str] = field(default_factory=list)  # their last reads, oldest first
    follows: bool = False  # the last of those came within 30 minutes of this read
    context: list[str] = field(default_factory=list)

    @property
    def sites(self) -> list[str]:
        """The one on which it was read, if that is known."""
        return [c.removeprefix(SITE_LABEL) for c in self.context if c.startswith(SITE_LABEL)]


class Choice(Struct, array_like=True, tag=8, gc=False):
    """For the network: a reader chose the first of these articles, and not the others."""

    rows: bytes  # as in Slots. Each one's exposure is how likely it was to be noticed
    columns: bytes


class Erased(Struct, array_like=True, tag=5, gc=False):
    """The reader's outcomes before this one must not be exported."""

    user_id: str


class Dropped(Struct, array_like=True, tag=6, gc=False):
    """Events that left no other trace. `kind` is visit, impression, click or conversion."""

    kind: str
    cause: str
    count: int = 1


class Running(Struct, array_like=True, tag=10, gc=False):
    """A ranker is at work, with these settings."""

    name: str
    time: float
    settings: dict[str, str]


class Offered(Struct, array_like=True, frozen=True, gc=False):
    """An arm of a headline test, as in `catalog.arms`."""

    key: int
    id: str
    title: str
    image_url: str | None
    vector: bytes  # of its title, in float16; empty until the encoder has reached it


class Tested(Struct, array_like=True, tag=11, gc=False):
    """A story has a test of these arms."""

    article_id: str
    time: float
    space: str  # vectors of one space can be compared
    arms: list[Offered]


Outcome = (
    Served
    | Shown
    | Clicked
    | Dwelt
    | Relabelled
    | Read
    | Choice
    | Erased
    | Dropped
    | Running
    | Tested
    | Converted
)

_OUTCOMES = msgspec.msgpack.Decoder(list[Outcome])


def unpack_outcomes(record: bytes) -> list[Outcome]:
    """The outcomes in one record of the topic."""
    return unpack(record, _OUTCOMES, "outcomes")
