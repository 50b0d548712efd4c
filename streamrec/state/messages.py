"""The records of `reader-events`: what is sent to the ranker that owns a reader."""

import msgspec
from msgspec import Struct

from streamrec.events import Click, Conversion, Impression, Visit
from streamrec.events.preferences import Preferences
from streamrec.state.codec import unpack
from streamrec.state.outcomes import Converted, Placed, Slots


class Slate(Struct, array_like=True, gc=False):
    """The answer to one request."""

    slots: Slots
    items: bytes = b"[]"  # the recommendation's, as JSON
    hashes: bytes = b""  # of the articles' ids
    choices: int = 0  # these two are as in `VisitRecord`
    matching_rivals: int = 0
    placed: Placed | None = None
    causes: bytes = b""  # as in `Served`
    over_address_cap: bool = False  # so it teaches nothing
    capped: list[str] | None = None  # as in `VisitRecord`
    named_by_page: bool = False  # nor does it if a caller with no key chose its candidates


class Answered(Struct, tag=6, tag_field="_", omit_defaults=True, gc=False):
    """A visit that the api role has served already, with a slate for each of its requests."""

    visit: Visit
    slates: list[Slate]
    timestamp: str
    read_counts: bool = True  # false if its address has read the page already

    @property
    def user_id(self) -> str | None:
        return self.visit.user_id

    @property
    def visit_id(self) -> str:
        return self.visit.visit_id


class Erase(Struct, tag=4, tag_field="_", omit_defaults=True):
    user_id: str
    joined_to: str | None = None  # if given, only erase an id whose history joined this one


class Handover(Struct, tag=7, tag_field="_"):
    """The reader who had this id has signed in."""

    user_id: str
    to: str


class Merge(Struct, tag=8, tag_field="_"):
    """The answer to a Handover. Another follows for each late click on an earlier slate."""

    user_id: str
    previous_id: str
    history: list[str]
    headlines: bytes = b""
    preferences: Preferences | None = None
    touches: bytes = b""
    served: bytes = b""
    conversions: tuple[Converted, ...] = ()


class Prefer(Struct, tag=10, tag_field="_", omit_defaults=True):
    """A reader changes what they follow and mute."""

    user_id: str
    add: Preferences
    remove: Preferences | None = None  # None removes all that they had


class Progress(Struct, tag=5, tag_field="_"):
    """Intake has forwarded all that reached these input partitions before these times."""

    reached: dict[str, float]
    sources: int  # how many input partitions there are in all


Message = (
    Visit
    | Click
    | Impression
    | Conversion
    | Answered
    | Prefer
    | Erase
    | Handover
    | Merge
    | Progress
)


class Arrival(Struct, array_like=True, omit_defaults=True, gc=False):
    """An event on its way to its reader's ranker."""

    event: Message
    time: float
    headers: list[tuple[str, bytes | None]] | None = None


ARRIVALS = msgspec.msgpack.Decoder(list[Arrival])


def unpack_arrivals(record: bytes) -> list[Arrival]:
    return unpack(record, ARRIVALS)
