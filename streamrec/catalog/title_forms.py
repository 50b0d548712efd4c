"""Reduces a headline to its words, with and without the labels around it."""

import re
import unicodedata
from typing import NamedTuple

from streamrec.events.text import clean_title

# What must be left of a headline without its known labels. An unknown ending takes one word more,
# and an unknown start two: "Orinda sunrise: photo of the day" is not "Photo of the day".
MIN_WORDS = 3

# Labels that give a story's format or state, and say nothing of its subject.
_FORMATS = """
analysis, breaking, breaking news, column, comment, commentary, corrected, developing, editorial,
exclusive, explained, explainer, factbox, gallery, in pictures, interview, just in, latest, listen,
live, live blog, live updates, op-ed, opinion, photos, podcast, refile, report, reports, revealed,
rpt, update, updated, updates, urgent, video, watch, watch live, wrapup,
análisis, en directo, en vivo, exclusiva, opinión, última hora, vídeo, ao vivo, opinião, urgente,
analyse, direct, en direct, exclusif, vidéo, eilmeldung, exklusiv, kommentar, meinung, diretta,
видео, мнение, срочно, عاجل, فيديو, بالفيديو, شاهد, مباشر, ब्रेकिंग, वीडियो, लाइव, ด่วน, คลิป,
速報, 動画, 独自, 更新, 社説, 快讯, 快訊, 独家, 獨家, 视频, 突发, 속보, 단독, 영상, 종합
"""
# Words that make a few words a site's name.
_SITE = re.compile(
    r"\b(?:advertiser|afp|ap|bbc|chronicle|cnn|com|courier|daily|diario|examiner|gazette|guardian"
    r"|herald|jornal|journal|magazine|news|noticias|observer|post|reuters|telegraph|times|tribune"
    r"|zeitung)\b|新聞|新闻|日报|日報|ニュース|뉴스|일보"
)
_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
_CHARACTER = re.compile(f"[{_HAN_AND_KANA}]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")  # Thai, Lao, Burmese, Khmer
_WIRE_LABEL = re.compile(
    r"^(?:(?:(?:update|wrapup) \d\d?|analysis|corrected|exclusive|explainer|factbox|refile|rpt)-)+",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(
    r"([|()\[\]【】—]|:(?!\d)|(?<!\d):|(?<= )[-–·•»/]+(?= )|,(?= [^\W\d]+\W*$)"
    rf"|(?<=[{_HAN_AND_KANA}])[-_](?=[{_HAN_AND_KANA}]))"
)
# Japanese headlines often put a comma for the particle that marks their subject.
_SUBJECT_PARTICLE = re.compile("(?<=[\u30a0-\u9fff])[がは](?=[\u30a0-\u9fff])")
_DIGIT = re.compile(r"\d")
_THOUSANDS = re.compile(r"(?<=\d)[,.\u066c](?=\d{3}(?!\d))")
_MINUS = re.compile(r"(?<!\S)[-–](?=\d)")
_BETWEEN_DIGITS = re.compile(r"(?<=\d) +(?=\d)")
_NUMBER = re.compile(r"(?<![a-z])\d+(?![a-z\d])")


class Forms(NamedTuple):
    """A headline's letters and digits, with no case, spaces or punctuation."""

    whole: str
    bare: str  # without the labels that are known to be labels
    inner: tuple[str, ...] = ()  # also without a short first or last part that may be one


def forms_of(title: str) -> Forms:
    """
    >>> forms_of("WATCH: Tax up to 4.5% (Leeds)")
    Forms(whole='watchtaxupto4.5%leeds', bare='taxupto4.5%leeds', inner=('taxupto4.5%',))
    """
    text = unicodedata.normalize("NFKC", clean_title(title))
    if _DIGIT.search(text):
        text = _MINUS.sub("−", _THOUSANDS.sub("", text))
    whole = _joined(_words(text))
    if not any(map(str.isalnum, whole)):
        return Forms("", "")
    parts = _parts(_SUBJECT_PARTICLE.sub(" ", _WIRE_LABEL.sub("", text), 1))
    while parts and _is_format(parts[0].words) and _is_headline(parts[1:], MIN_WORDS):
        parts = parts[1:]
    while parts and _is_known_ending(parts[-1]) and _is_headline(parts[:-1], MIN_WORDS):
        parts = parts[:-1]
    inner = []
    if len(parts) > 1:
        starts = (0, 1) if _may_be_label(parts[0], parts[1].separator) else (0,)
        ends = (None, -1) if _may_be_ending(parts[-1]) else (None,)
        inner = [
            _text(parts[start:end])
            for start in starts
            for end in ends
            if (start or end) and _is_headline(parts[start:end], MIN_WORDS + 1 + start)
        ]
    return Forms(whole, _text(parts) or whole, tuple(inner))


class _Part(NamedTuple):
    separator: str  # what stands before it
    words: str
    written: str


def _words(text: str) -> str:
    return text.casefold().translate(_LETTERS).strip()


def _parts(text: str) -> list[_Part]:
    pieces = ["", *_SEPARATOR.split(text)]
    parts = map(_Part, pieces[::2], map(_words, pieces[1::2]), pieces[1::2])
    return [part for part in parts if part.words]


def _text(parts: list[_Part]) -> str:
    return _joined(" ".join([part.words for part in parts]))


def _joined(words: str) -> str:
    """Spaces go, so that "U.S." is "US". "1.5" and "15" stay apart."""
    return _BETWEEN_DIGITS.sub(".", words).replace(" ", "")


def _length(words: str) -> float:
    """In words. Where a script has no spaces, an estimate from the number of characters."""
    if words.isascii():
        return len(words.split())
    words, characters = _CHARACTER.subn(" ", words)
    words, letters = _UNSPACED.subn(" ", words)
    return len(words.split()) + characters / 2 + letters / 5


def _is_format(words: str) -> bool:
    label = words.replace(" ", "")
    return label in _KNOWN or label.rstrip("0123456789") in ("update", "wrapup")


def _is_site(part: _Part) -> bool:
    """Such as "Daily Mail" or "The Valley Courier", and not "team news"."""
    if (length := _length(part.words)) > 6 or not (found := _SITE.search(part.words)):
        return False
    if not found[0].isascii():
        return True
    last = part.written.split()[-1]
    is_name = not last.islower() or last.endswith(".com")
    return is_name and (length <= 3 or part.words.endswith(found[0]))


def _is_headline(parts: list[_Part], least: int) -> bool:
    return sum([_length(part.words) for part in parts]) >= least and not all(map(_is_site, parts))


def _is_known_ending(part: _Part) -> bool:
    # After a comma or a colon, "Team News" is more likely a subject. Japanese sites do use a colon.
    set_apart = part.separator not in ":," or _CHARACTER.match(part.words) is not None
    return _is_format(part.words) or (set_apart and _is_site(part))


def _may_be_label(part: _Part, separator: str) -> bool:
    """Before a bar or a dash, two words are as likely to be a headline before a site's name."""
    most = 3 if separator in ":)]】" else 1.5
    return _length(part.words) <= most and not _NUMBER.search(part.words)


def _may_be_ending(part: _Part) -> bool:
    return part.separator != ":" and _length(part.words) <= 4 and not _NUMBER.search(part.words)


class _Letters(dict[int, str]):
    """A table for `str.translate`, filled as it is used, that makes punctuation a space."""

    def __missing__(self, code: int) -> str:
        char = _VARIANTS.get(chr(code), chr(code))
        category = unicodedata.category(char)
        if category == "Nd":
            char = str(unicodedata.decimal(char))
        elif category == "Cf" or _OPTIONAL_MARK.match(char):
            char = ""
        elif char == "ı" or "\u0386" <= char <= "\u03ce":  # Turkish and Greek capitals lose these
            char = unicodedata.normalize("NFD", char.upper())[0].casefold()
        elif category[0] not in "LMN" and category != "Sc" and char not in "%−":
            char = " "
        self[code] = char
        return char


# Apostrophes, the dot of İ, Hebrew and Arabic vowel points, tatweel, nukta and variation selectors.
_OPTIONAL_MARK = re.compile(
    "['’ʼ\u0307\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u0655\u093c\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
# Letters that keyboards and house styles write in several ways. The first of each group is kept.
_VARIANTS = {
    variant: group[0]
    for groups in (
        "يیىے كک اأإآٱ هةۀہە",  # Arabic, Persian and Urdu
        "еёѐ иѝ",  # Cyrillic
        "șş țţ đð",  # Romanian, and Croatian and Vietnamese
        "\u0902\u0901",  # Devanagari's two marks for a nasal
        "高髙 崎﨑 吉𠮷 台臺 裡裏 為爲 ケヶヵ",
    )
    for group in groups.split()
    for variant in group[1:]
}
_LETTERS = _Letters()
_KNOWN = {_joined(_words(unicodedata.normalize("NFKC", label))) for label in _FORMATS.split(",")}
