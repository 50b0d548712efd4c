"""The one function that changes a reader, for rankers and API replicas alike."""

from msgspec import Struct

from streamrec.events import Click, Conversion, Impression, Visit
from streamrec.events.preferences import NOTHING, changed
from streamrec.readers import conversions, repeats
from streamrec.readers.assignments import after_assigning
from streamrec.readers.reader import EARLIER, SESSION_GAP, Reader
from streamrec.readers.showings import after_showing
from streamrec.settings import Settings
from streamrec.state.codec import SEPARATOR
from streamrec.state.messages import Merge, Prefer
from streamrec.state.outcomes import SITE_LABEL, Read, Touch

MOST_FORMER_IDS = 16
_SITE = SITE_LABEL.encode()


class Seen(Struct, gc=False):
    """Articles count as shown to the reader."""

    hashes: bytes  # of their ids, packed


class Assigned(Struct, gc=False):
    """The reader was given these headlines, and keeps them."""

    assignments: bytes


class Spent(Struct, gc=False):
    """A placement has served these articles, and may not repeat them until then."""

    hashes: bytes
    placement: str
    until: float


class Touched(Struct, gc=False):
    """A click of theirs was credited to a slate, and may earn a conversion."""

    touch: Touch
    kept_for: float

    @classmethod
    def of(cls, touch: Touch, settings: Settings) -> "Touched":
        """For twice the window, since a conversion may be sent long after its `timestamp`."""
        return cls(touch, 2 * settings.conversion_window)


Change = (
    Visit | Click | Impression | Conversion | Prefer | Merge | Seen | Assigned | Spent | Touched
)


def apply(reader: Reader, event: Change, time: float, cap: int) -> Read | None:
    """Change the reader in place. If the event is a read, returns what the site's counts get.

    `cap` is --reader-cap.
    """
    if isinstance(event, Seen):
        reader.shown = after_showing(reader.shown, event.hashes, int(time)).tobytes()
        return None
    if isinstance(event, Assigned):
        reader.headlines = after_assigning(reader.headlines, event.assignments).tobytes()
        return None
    if isinstance(event, Spent):
        entries = repeats.entries(event.hashes, event.placement, event.until)
        reader.served = repeats.joined(reader.served, entries, time)
        return None
    if isinstance(event, Touched):
        reader.touches = conversions.with_touch(reader.touches, event.touch, time - event.kept_for)
        reader.touches_until = max(reader.touches_until, event.touch.time + event.kept_for)
        return None
    if isinstance(event, Merge):
        apply(reader, Assigned(event.headlines), time, cap)
        reader.preferences = changed(reader.preferences, event.preferences or NOTHING, NOTHING)
        reader.served = repeats.joined(reader.served, event.served, time)
        reader.conversions = conversions.joined(reader.conversions, event.conversions)
        # The joined reads are the newest, but for the page that the reader is on.
        page = reader.reads()[-1:] if abs(time - reader.read_at) < SESSION_GAP else []
        for article_id in event.history + page:
            reader.append(article_id)
        return None
    reader.note_activity(time, cap)
    if isinstance(event, Prefer):
        reader.preferences = changed(reader.preferences, event.add, event.remove)
        reader.preferred_at = max(reader.preferred_at, int(1000 * time))
    elif isinstance(event, Conversion):
        reader.conversions = conversions.with_another(reader.conversions, event, time)
    if isinstance(event, Impression | Prefer | Conversion):
        return None
    if isinstance(event, Visit) and (context := event.context):
        reader.context = SEPARATOR.join([f"{k}={context[k]}".encode() for k in sorted(context)])
    if event.site:
        others = [c for c in reader.context.split(SEPARATOR) if c and not c.startswith(_SITE)]
        reader.context = SEPARATOR.join([*others, _SITE + event.site.encode()])
    if isinstance(event, Click):
        return _read(reader, event.user_id, event.article_id, time)

    if previous_id := signs_in(reader, event):
        reader.former_ids = (*reader.former_ids, previous_id)[-MOST_FORMER_IDS:]
    read = _read(reader, event.user_id, event.article_id, time) if event.article_id else None
    if event.history and not event.user_id:  # only now, since a browser's word teaches nothing
        for article_id in event.history + reader.reads():
            reader.append(article_id)
        reader.read_at = time
    return read


def handed_over(reader: Reader, user_id: str, to: str) -> Merge | None:
    """An id that has signed in, or has joined another, keeps its history: the device is shared."""
    if reader.former_ids or reader.joined_to:
        return None
    kept = reader.headlines, reader.preferences, reader.touches, reader.served, reader.conversions
    return Merge(to, user_id, reader.reads(), *kept)


def signs_in(reader: Reader, visit: Visit) -> str | None:
    """The visit's `previous_user_id`, unless the reader has named it before."""
    previous_id = visit.user_id and visit.previous_user_id
    return None if previous_id == visit.user_id or previous_id in reader.former_ids else previous_id


def _read(reader: Reader, user_id: str | None, article_id: str, time: float) -> Read:
    earlier = reader.last_reads(EARLIER)
    follows = bool(earlier) and abs(time - reader.read_at) < SESSION_GAP
    if not reader.read(article_id, time):
        return Read(user_id, article_id, time)
    context = [label.decode() for label in reader.context.split(SEPARATOR) if label]
    return Read(user_id, article_id, time, True, earlier, follows, context)
