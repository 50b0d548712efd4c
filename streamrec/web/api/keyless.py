"""What a page may send with no key. Anyone can forge its Origin, so it is trusted with nothing."""

import hmac
import re
from datetime import UTC
from typing import Any

from streamrec.events import FILTERS, Click, Impression, Visit, Widget
from streamrec.events.fields import KINDS
from streamrec.state.labels import GIVEN
from streamrec.web.api.access import TOKEN
from streamrec.web.api.refusal import Refusal

MAX_BODY = 64 * 1024
MAX_EVENTS = 50
MAX_SLOTS = 200  # of all a page's widgets together
MAX_LISTS = {"exclude": 1000, "candidates": 100, "article_ids": 100}
MAX_LISTS |= dict.fromkeys((*FILTERS, "entitlements"), 50)

_RANDOM_ID = re.compile(r"w_[0-9a-f]{32}")


def signature(key: bytes, expires: str, user_id: str, entitlements: list[str]) -> str:
    text = f"{expires}\n{user_id}\n{','.join(entitlements)}"
    return hmac.new(key, text.encode(), "sha256").hexdigest()


def admit(
    event: Visit | Click | Impression,
    sent: dict[str, Any],
    key: bytes,
    site: str | None,
    now: float,
) -> None:
    """Raises Refusal, or takes from the event what a page has no say in. `sent` is its JSON.

    The checks are of the event as it was understood, since a field has several spellings. `site`
    is its origin's.
    """
    event.timestamp = None
    if site and not isinstance(event, Impression):
        event.site = site
    signed = sent.get("token") not in (None, "")
    entitlements = _signed_entitlements(event.user_id, sent, key, now) if signed else []
    if event.user_id and not signed and not _RANDOM_ID.fullmatch(event.user_id):
        raise Refusal(403, "user_id: with no key or token, it must be w_ and 32 hex digits")
    _check_lists(event)
    if not isinstance(event, Visit):
        return
    if event.previous_user_id and not _RANDOM_ID.fullmatch(event.previous_user_id):
        raise Refusal(403, "previous_user_id: with no key, it must be w_ and 32 hex digits")
    if not set(event.entitlements or ()) <= set(entitlements):
        raise Refusal(403, "entitlements: with no key, they need a token that the site signed")
    widgets = event.widgets or []
    for widget in widgets:
        _check_lists(widget)
    if (
        slots := sum(widget.count or _usual_count(widget, event) for widget in widgets)
    ) > MAX_SLOTS:
        raise Refusal(413, f"widgets: ask for {slots} slots; with no key the limit is {MAX_SLOTS}")


def admit_reader(
    user_id: str, sent: dict[str, Any], key: bytes, now: float, random_id_will_do: bool
) -> None:
    """Raises Refusal unless the caller is this reader. Only their browser knows a random id."""
    if sent.get("token") not in (None, ""):
        _signed_entitlements(user_id, sent, key, now)
    elif not (random_id_will_do and _RANDOM_ID.fullmatch(user_id)):
        raise Refusal(403, "token: is required, or else the servers' key")


def _usual_count(widget: Widget, visit: Visit) -> int:
    """A slate that is laid out has all its candidates."""
    named = widget.candidates or visit.candidates or ()
    return max(visit.count, len(named) * ((widget.mode or visit.mode) == GIVEN))


def _check_lists(part: object) -> None:
    for name, limit in MAX_LISTS.items():
        if (size := len(getattr(part, name, None) or ())) > limit:
            raise Refusal(413, f"{name}: has {size:,} entries; with no key the limit is {limit:,}")


def _signed_entitlements(
    user_id: str | None, sent: dict[str, Any], key: bytes, now: float
) -> list[str]:
    token, labels = sent["token"], sent.get("entitlements") or []
    if not key:
        raise Refusal(403, "token: this service has no --api-key to check it with")
    if not (match := type(token) is str and TOKEN.fullmatch(token)):
        raise Refusal(403, "token: expected epoch seconds, a full stop and 64 hex digits")
    # With a line break in a label, the end of a signed id could pass for an entitlement.
    if type(labels) is not list or any(type(one) is not str or "\n" in one for one in labels):
        raise Refusal(403, "entitlements: signed ones are a list of strings, each of one line")
    if not hmac.compare_digest(match[2].lower(), signature(key, match[1], user_id or "", labels)):
        raise Refusal(403, "token: was not signed for this user_id and these entitlements")
    if int(match[1]) <= now:
        raise Refusal(403, "token: has expired")
    return KINDS["entitlements"].read(labels[: MAX_LISTS["entitlements"]], UTC)
