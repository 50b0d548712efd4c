"""Erases readers, and joins a signed-out history to its reader's when they sign in.

The two ids may belong to different rankers. So they send each other messages on `reader-events`,
in the transaction that changes their own side:

    signed-in id   a visit names a `previous_user_id` for the first time   sends Handover
    previous id    gives up its history, unless it is not free to          sends Merge
    signed-in id   takes the history in
"""

from streamrec.readers.changes import apply
from streamrec.readers.partition import Readers
from streamrec.readers.reader import Reader
from streamrec.state.messages import Arrival, Erase, Handover, Merge
from streamrec.state.outcomes import Erased


def hand_over(table: Readers, event: Handover, time: float) -> list[Arrival]:
    """An id that has signed in, or has joined another, keeps its history: the device is shared."""
    reader = table.reader(event.user_id)
    if reader.former_ids or reader.joined_to:
        return []
    table.save(event.user_id, Reader(max(time, reader.active_at), joined_to=event.to))
    return [Arrival(Merge(event.to, event.user_id, reader.reads(), reader.headlines), time)]


def merge(table: Readers, event: Merge, time: float) -> None:
    reader = table.reader(event.user_id)
    if event.previous_id in reader.former_ids:  # unless they have been erased meanwhile
        apply(reader, event, time, table.settings.reader_cap)
        table.save(event.user_id, reader)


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
