"""A slate that can still earn clicks, as `reader-state` holds it."""

import msgspec
from msgspec import Struct, field

from streamrec.state.codec import pack, unpack
from streamrec.state.outcomes import Served, Slots, VisitRecord


class Report(Struct, array_like=True, gc=False):
    """Slots of a visit that have been reported as seen."""

    slots: Slots
    implied: bool  # by a click, with no impression so far


class OpenSlate(Struct, array_like=True, gc=False):
    served: Served
    page: str | None  # the visit's `article_id`; empty if it had one that is not known
    reports: list[Report] = field(default_factory=list)
    clicked: list[str] = field(default_factory=list)
    shown_by: float = 0.0  # where a click overtook the visit: a time before that click's read
    dwell: dict[str, int] = field(default_factory=dict)  # in ms, of each click that was credited
    chosen: list[str] = field(default_factory=list)  # the clicks that have taught the network

    def seen(self) -> list[Report]:
        """All that counts as shown so far."""
        return [Report(self.served.slots, False)] if self.served.visit.shown else self.reports


class _ServedStart(Struct, array_like=True, tag=1, gc=False):
    visit: VisitRecord


class _SlateStart(Struct, array_like=True, gc=False):
    served: _ServedStart


_SLATE = msgspec.msgpack.Decoder(OpenSlate)
_SLATE_START = msgspec.msgpack.Decoder(_SlateStart)


def pack_new_slate(served: bytes, page: str | None) -> bytes:
    """What `pack` gives for an OpenSlate with no feedback yet, from its packed Served."""
    return pack((msgspec.Raw(served[1:]), page))


def unpack_slate(stored: bytes) -> OpenSlate:
    return unpack(stored, _SLATE)


def peek_visit(stored: bytes) -> VisitRecord:
    return unpack(stored, _SLATE_START).served.visit
