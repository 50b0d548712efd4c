"""Erases readers, and joins a signed-out history to its reader's when they sign in.

The two ids may belong to different rankers. So they send each other messages on `reader-events`,
in the transaction that changes their own side:

    signed-in id   a visit names a `previous_user_id` for the first time   sends Handover
    previous id    gives up its history, unless it is not free to          sends Merge
    signed-in id   takes the history in

From then on, the previous id passes on its conversions, and late clicks on its earlier slates.
"""

from msgspec.structs import replace

from streamrec.readers import conversions
from streamrec.readers.changes import Touched, apply, handed_over
from streamrec.readers.partition import Readers
from streamrec.readers.reader import Reader
from streamrec.state.messages import Arrival, Erase, Handover, Merge
from streamrec.state.outcomes import Converted, Erased


def hand_over(table: Readers, event: Handover, time: float) -> list[Arrival]:
    reader = table.reader(event.user_id)
    if not (merge_event := handed_over(reader, event.user_id, event.to)):
        return []
    left = Reader(max(time, reader.active_at), joined_to=event.to, joined_at=time)
    table.save(event.user_id, left)
    return [Arrival(merge_event, time)]


def merge(table: Readers, event: Merge, time: float) -> list[Converted]:
    """Many subscribe first and sign in after, so the clicks that come along may earn credit."""
    reader, settings = table.reader(event.user_id), table.settings
    if event.previous_id not in reader.former_ids:  # they have been erased meanwhile
        return []
    twice = conversions.repeats(reader.conversions, event.conversions)  # sent under both ids
    apply(reader, event, time, settings.reader_cap)
    for touch in conversions.unpack_touches(event.touches):
        apply(reader, Touched.of(touch, settings), time, settings.reader_cap)
    credited = conversions.credit(reader, settings.conversion_window)
    table.save(event.user_id, reader)
    return [replace(each, count=-1) for each in twice] + credited


def erase(table: Readers, event: Erase, time: float) -> tuple[list[Erased], list[Arrival]]:
    """Returns the outcome, and the messages that erase the reader's other ids."""
    reader = table.reader(event.user_id)
    if event.joined_to and event.joined_to != reader.joined_to:
        return [], []  # its history went to someone else, or to nobody
    table.erase(event.user_id, time)
    others = [Erase(former_id, event.user_id) for former_id in reader.former_ids]
    if reader.joined_to and not event.joined_to:
        others.append(Erase(reader.joined_to))
    return [Erased(event.user_id)], [Arrival(other, time) for other in others]
