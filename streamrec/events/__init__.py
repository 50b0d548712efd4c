"""The public events, as the service understands them: ids are text, times are epoch seconds.

`decoding` turns what producers send into these. All but Article carry a tag
so that they can share an internal topic; `public_fields` gives the public form, without it.
"""

from enum import IntEnum
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs, to_builtins

from streamrec.times import format_time

TIME_FIELDS = frozenset({"timestamp", "published_at", "expires_at", "updated_at"})
MODES = ("personal", "related", "most-read", "latest", "given", "following")
SUBSCRIPTION = "subscription"  # the usual kind of conversion
ORIGINAL = "original"  # the id of an article's own headline
MAIL_PREFIX = "mail-"  # of the ids of the visits that `batch` sends
# The fields of a visit or a widget that require or exclude a facet of an article.
FILTERS = (
    *("sections", "tags", "authors", "languages"),
    *("exclude_sections", "exclude_tags", "exclude_authors", "exclude_languages"),
)


class Count(IntEnum):
    """The count of a visit that names none. Unlike a plain 10, it gives way to a placement's."""

    DEFAULT = 10


_FLAG_DEFAULTS = {"learn": True, "repeatable": False, "mail": False, "needs_url": False}


class Headline(Struct, omit_defaults=True, frozen=True):
    """An alternative to an article's own. What it leaves out is the article's."""

    id: str
    title: str | None = None
    image_url: str | None = None


class Article(Struct, omit_defaults=True):
    """An article, or a revision or retraction of one. Its `revisions.HOLDS` stay if left out."""

    article_id: str
    title: str | None = None
    section: str | None = None
    tags: list[str] = field(default_factory=list)
    url: str | None = None
    published_at: float | None = None
    expires_at: float | None = None
    updated_at: float | None = None
    status: Literal["published", "retracted"] = "published"
    summary: str | None = None
    image_url: str | None = None
    author: str | list[str] | None = None
    entitlement: str | None = None  # "free" clears an earlier revision's
    repeatable: bool = False
    language: str | None = None  # a BCP 47 tag, in lower case
    sites: dict[str, str | None] | None = None  # each with the story's address there; {} for all
    headlines: list[Headline] | None = None  # [] ends their test
    unchanged: list[str] | None = None  # the fields that keep the earlier revision's values


class Widget(Struct, omit_defaults=True, gc=False):
    """One of several slates on a page. The visit's own filters hold for it too."""

    placement: str | None = None
    mode: str | None = None
    count: int | None = None
    candidates: list[str] | None = None
    exclude: list[str] | None = None
    sections: list[str] | None = None
    tags: list[str] | None = None
    exclude_tags: list[str] | None = None
    exclude_sections: list[str] | None = None
    authors: list[str] | None = None
    exclude_authors: list[str] | None = None
    languages: list[str] | None = None
    exclude_languages: list[str] | None = None


class Visit(Struct, tag=1, tag_field="_", omit_defaults=True, gc=False):
    """A request for a slate, or one for each widget. Without `user_id`, the reader is anonymous."""

    visit_id: str
    user_id: str | None = None
    placement: str | None = None
    deadline_ms: float | None = None
    timestamp: float | None = None
    article_id: str | None = None
    count: int = Count.DEFAULT
    candidates: list[str] | None = None
    exclude: list[str] | None = None
    sections: list[str] | None = None
    exclude_tags: list[str] | None = None
    mode: str | None = None  # one of MODES
    widgets: list[Widget] | None = None
    tags: list[str] | None = None
    entitlements: list[str] | None = None
    context: dict[str, str] | None = None
    history: list[str] | None = None  # oldest first
    previous_user_id: str | None = None
    learn: bool = True
    exclude_sections: list[str] | None = None
    authors: list[str] | None = None
    exclude_authors: list[str] | None = None
    languages: list[str] | None = None
    exclude_languages: list[str] | None = None
    reports_impressions: bool | None = None
    site: str | None = None
    mail: bool = False  # its slate is sent to the reader, who may never open it
    needs_url: bool = False  # only articles that can be linked to


class Click(Struct, tag=2, tag_field="_", omit_defaults=True, gc=False):
    """A read. It rewards a slate when `user_id` and `visit_id` are as the slate gave them."""

    article_id: str
    user_id: str | None = None
    visit_id: str | None = None
    timestamp: float | None = None
    dwell_ms: float | None = None
    learn: bool = True
    site: str | None = None

    @property
    def is_from_mail(self) -> bool:
        return (self.visit_id or "").startswith(MAIL_PREFIX)


class Impression(Struct, tag=3, tag_field="_", omit_defaults=True, gc=False):
    """Articles that the reader of a visit really saw. Without `slots`, they were 1, 2 and so on."""

    visit_id: str
    article_ids: list[str]
    user_id: str | None = None
    slots: list[int] | None = None
    policy: str | None = None
    timestamp: float | None = None


class Conversion(Struct, tag=9, tag_field="_", omit_defaults=True, gc=False):
    """A reader subscribed, or did something else that the site values. A repeat is harmless."""

    conversion_id: str
    user_id: str
    kind: str = SUBSCRIPTION
    article_id: str | None = None  # on whose page it happened
    timestamp: float | None = None


class Item(Struct, gc=False, omit_defaults=True):
    """One slot of a slate. The fields for a headline come only where the story has a test."""

    article_id: str
    score: Annotated[float, Meta(description="Expected reward plus the bonus.")]
    bonus: Annotated[float, Meta(description="The part of the score that is for exploration.")]
    propensity: Annotated[
        float, Meta(description="The chance of this article in this slot, given earlier slots.")
    ]
    reason: Annotated[str, Meta(examples=["ranked", "explored", "pinned"])]
    headline: Annotated[str | None, Meta(description="The id of the one chosen.")] = None
    headline_propensity: Annotated[float | None, Meta(description="Its chance, when drawn.")] = None
    headline_title: Annotated[str | None, Meta(description="Unless it is the original.")] = None
    headline_image_url: str | None = None


class Recommendation(Struct, gc=False):
    """The slate for one visit. It is stale when it was ranked after the visit's deadline."""

    visit_id: str
    user_id: str | None
    placement: str | None
    timestamp: Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
    model: str
    policy: str
    stale: bool
    items: list[Item]
    mode: str = "personal"
    variant: str | None = None
    learn: bool = True
    article_id: str | None = None
    context: dict[str, str] | None = None
    site: str | None = None
    new_reader: Annotated[bool | UnsetType, Meta(description="Mail only: no read is known.")] = (
        UNSET
    )


class DeadLetter(Struct):
    """An input record that could not be understood, with its place and the cause."""

    topic: str
    partition: int
    offset: int
    error: str
    value_base64: Annotated[str, Meta(description="The original bytes, cut at the size limit.")]


Event = Article | Visit | Click | Impression | Conversion

# Both by the topics' default names.
INPUT_TYPES: dict[str, type[Event]] = {
    "article-published": Article,
    "page-visit": Visit,
    "click": Click,
    "impression": Impression,
    "conversion": Conversion,
}
OUTPUT_TYPES: dict[str, type[Struct]] = {
    "recommendations": Recommendation,
    "dead-letter": DeadLetter,
}


def public_fields(event: Event | Widget) -> dict[str, Any]:
    """An event as a JSON object for its public topic: no tag, no nulls, times in RFC 3339.

    Flags are left out where they have their defaults.

    >>> public_fields(Click("a7", visit_id="v1", timestamp=1772442900))
    {'article_id': 'a7', 'visit_id': 'v1', 'timestamp': '2026-03-02T09:15:00Z'}
    """
    public: dict[str, Any] = {
        name: format_time(value) if name in TIME_FIELDS else value
        for name, value in structs.asdict(event).items()
        if value not in (None, "") and value is not _FLAG_DEFAULTS.get(name)
    }
    if "widgets" in public:
        public["widgets"] = [public_fields(widget) for widget in public["widgets"]]
    if "headlines" in public:
        public["headlines"] = to_builtins(public["headlines"])
    return public
