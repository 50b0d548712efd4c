"""Editors' own keys. The catalog holds only a hash of each."""

import hashlib
import hmac
import secrets
from collections.abc import Mapping

from streamrec.catalog.catalog import EDITOR_KEY, Catalog
from streamrec.catalog.edits import Edit
from streamrec.catalog.history import Conflict


def _hash(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()  # the key is random, so it needs no slow hash


def holder_of(key: bytes, hashes: Mapping[str, bytes]) -> str | None:
    given = _hash(key)
    return next((n for n, held in list(hashes.items()) if hmac.compare_digest(given, held)), None)


def give_key(catalog: Catalog, name: str, now: float) -> tuple[Edit, str]:
    """It replaces any that they had."""
    history, key = catalog.editor_keys, secrets.token_urlsafe(24)
    change = history.change(history.latest(name), "give", _hash(key.encode()), now)
    return Edit(EDITOR_KEY, [change]), key


def withdraw_key(catalog: Catalog, name: str, now: float) -> Edit:
    if name not in (history := catalog.editor_keys).current:
        raise Conflict(f"{name!r} has no key; these have: {', '.join(history.current) or 'nobody'}")
    return Edit(EDITOR_KEY, [history.change(history.latest(name), "withdraw", None, now)])
