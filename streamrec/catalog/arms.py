"""The arms of a story's headline test: what the CMS sent, under what an editor made of that."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from streamrec.events import ORIGINAL, Article, Headline


class Arm(NamedTuple):
    """One headline as readers see it."""

    key: int  # 16 bits and never 0. It changes with the text, so a correction is a new arm
    id: str
    title: str
    image_url: str | None


class HeadlineEdit(Struct, array_like=True, frozen=True):
    """An editor's list holds until the CMS sends another than it had. The rest outlives that."""

    headlines: list[Headline] | None = None
    over: int = 0  # the `list_hash` of the CMS's list, when the editor replaced it
    withdrawn: tuple[int, ...] = ()  # each one's `own_hash`
    winner: str | None = None


def list_hash(headlines: Sequence[Headline] | None) -> int:
    return zlib.crc32(repr([own_hash(each) for each in headlines or ()]).encode())


def own_hash(headline: Headline) -> int:
    return zlib.crc32(repr((headline.id, headline.title, headline.image_url)).encode())


def original_of(article: Article) -> Headline:
    return Headline(ORIGINAL, article.title, article.image_url)


def alternatives(article: Article, edit: HeadlineEdit) -> list[Headline]:
    edited = edit.headlines is not None and edit.over == list_hash(article.headlines)
    listed = edit.headlines if edited else article.headlines
    return [each for each in listed or () if own_hash(each) not in edit.withdrawn]


def arms_of(article: Article, edit: HeadlineEdit | None) -> tuple[Arm, ...]:
    """Those that readers may get: none with no test, and one once a winner is fixed."""
    if not edit and not article.headlines:
        return ()
    edit = edit or HeadlineEdit()
    if not (others := alternatives(article, edit)):
        return ()
    original, arms = original_of(article), dict[int, Arm]()
    for each in [original] * (own_hash(original) not in edit.withdrawn) + others:
        title, image_url = each.title or article.title or "", each.image_url or article.image_url
        key = own_hash(Headline(each.id, title, image_url)) % 0xFFFF + 1
        while key in arms:
            key = key % 0xFFFF + 1
        arms[key] = Arm(key, each.id, title, image_url)
    return tuple(arm for arm in arms.values() if arm.id == edit.winner) or tuple(arms.values())


def titles_hash(arms: Sequence[Arm]) -> int:
    """Of all that goes into their vectors."""
    return zlib.crc32("\n".join(arm.title for arm in arms).encode())
