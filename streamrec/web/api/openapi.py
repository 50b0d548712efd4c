"""The OpenAPI document, made from the event types and the table of routes."""

import re
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from streamrec.catalog import edits
from streamrec.catalog.change_log import LogPage
from streamrec.catalog.placements import Placement
from streamrec.evaluation.headline_results import HeadlineTests
from streamrec.evaluation.past_slates import PastSlate
from streamrec.evaluation.reader_copy import ReaderCopy
from streamrec.evaluation.showings import Showings
from streamrec.evaluation.variants import Result
from streamrec.events import Recommendation
from streamrec.events.decoding import json_schema
from streamrec.events.fields import ID, MAX_ID, schema_of
from streamrec.ranking.reasons import Reason
from streamrec.web.api import editing, links
from streamrec.web.api.access import OpenTo
from streamrec.web.api.bodies import MAX_EVENTS, MAX_PIN_SECONDS
from streamrec.web.api.cards import Card
from streamrec.web.api.headlines import HeadlineChange
from streamrec.web.api.reader_routes import PreferenceChange
from streamrec.web.api.stories import Labels, Stories

Schema = dict[str, Any]


class Slates(Struct):
    """One recommendation for each widget, or one for a visit with no widgets."""

    slates: list[Recommendation]
    logged: Annotated[bool, Meta(description="False if Kafka did not confirm them in time.")]
    ignored: Annotated[list[str], Meta(description="The request's unknown fields, if any.")] = []
    warnings: Annotated[list[str], Meta(description="Only from a preview.")] = []


class Accepted(Struct):
    accepted: int


class Explanation(Struct):
    """A live article also has its rank, its score and the parts of that score."""

    article_id: str
    status: str
    why: str


class Past(Struct):
    slates: list[PastSlate]


class Erasure(Struct):
    user_id: str
    status: str


class Pin(Struct):
    """It holds for `seconds`, which may also be a duration such as 2h."""

    slot: Annotated[int, Meta(ge=1, le=100)] | str
    seconds: Annotated[float, Meta(gt=0, le=MAX_PIN_SECONDS)] | str
    placement: str | int | None = None


class Error(Struct):
    error: Annotated[str, Meta(description="The field, a colon and the cause.")]


class _Row(NamedTuple):
    operation_id: str
    summary: str
    answer: str  # a schema's name, or a file's media type
    body: str = ""
    query: str = ""  # names, with spaces between


_OPERATIONS = {
    "POST /v1/slates": _Row("getSlates", "Rank articles for a page.", "Slates", "Visit", "reasons"),
    "POST /v1/articles": _Row("sendArticles", "Send articles.", "Accepted", "Articles"),
    "POST /v1/clicks": _Row("sendClicks", "Send clicks.", "Accepted", "Clicks"),
    "POST /v1/impressions": _Row("sendImpressions", "Send impressions.", "Accepted", "Impressions"),
    "POST /v1/conversions": _Row("sendConversions", "Send conversions.", "Accepted", "Conversions"),
    "GET /v1/mail-links": _Row(
        "followLink", "Count a click from a mail, and redirect.", "text/html"
    ),
    "GET /v1/readers/{user_id}": _Row(
        "getReader", "All that is held.", "ReaderCopy", query="within"
    ),
    "PUT /v1/readers/{user_id}/preferences": _Row(
        "setPreferences", "Replace them.", "Preferences", "Preferences"
    ),
    "POST /v1/readers/{user_id}/preferences": _Row(
        "changePreferences", "Change some.", "Preferences", "PreferenceChange"
    ),
    "DELETE /v1/readers/{user_id}": _Row("eraseReader", "Erase a reader.", "Erasure"),
    "GET /v1/placements": _Row("listPlacements", "List them.", "Placements"),
    "GET /v1/placements/{name}": _Row("getPlacement", "Read one.", "PlacementChange"),
    "PUT /v1/placements/{name}": _Row(
        "setPlacement", "Replace one.", "PlacementChange", "Placement", "if_version"
    ),
    "DELETE /v1/placements/{name}": _Row(
        "deletePlacement", "Remove one.", "PlacementChange", query="if_version"
    ),
    "GET /v1/experiments/{name}": _Row("getResult", "Compare variants.", "Result", query="metric"),
    "POST /v1/promotions": _Row(
        "promote", "End an experiment.", "PlacementChange", "Promotion", "if_version"
    ),
    "GET /v1/pins": _Row("listPins", "List the pins in force.", "Pins"),
    "PUT /v1/pins/{article_id}": _Row(
        "pin", "Hold it in a slot.", "PinInForce", "Pin", "if_version"
    ),
    "DELETE /v1/pins/{article_id}": _Row(
        "unpin", "Remove its pins.", "Unpinned", query="placement if_version"
    ),
    "GET /v1/changes": _Row(
        "listChanges", "List changes.", "Changes", query="placement article_id"
    ),
    "GET /v1/log": _Row("getLog", "Who changed what.", "LogPage", query="placement offset"),
    "POST /v1/undo": _Row("undo", "Take a change back.", "Undone", "Undo", "if_version"),
    "PUT /v1/takedowns/{article_id}": _Row(
        "takeDown", "Take it down.", "Takedown", query="if_version"
    ),
    "DELETE /v1/takedowns/{article_id}": _Row(
        "putBack", "Put it back.", "Takedown", query="if_version"
    ),
    "GET /v1/stories": _Row("search", "Find articles.", "Stories", query="q status offset"),
    "GET /v1/labels": _Row("listLabels", "The names in use.", "Labels"),
    "GET /v1/overview": _Row(
        "getOverview", "The console's figures. Their form may change.", "Overview", query="span"
    ),
    "GET /v1/showings": _Row(
        "getShowings", "What was shown.", "Showings", query="period site placement"
    ),
    "GET /v1/stories/{article_id}": _Row(
        "explain", "Say why it is or is not served.", "Explanation", query="placement user_id"
    ),
    "GET /v1/headline-tests": _Row("listHeadlineTests", "List the latest.", "HeadlineTests"),
    "GET /v1/stories/{article_id}/headlines": _Row("getHeadlines", "Its test.", "HeadlineTest"),
    "PUT /v1/stories/{article_id}/headlines": _Row(
        "setHeadlines", "Change its test.", "HeadlineTest", "HeadlineChange", "if_version"
    ),
    "DELETE /v1/stories/{article_id}/headlines/{headline_id}": _Row(
        "withdrawHeadline", "Withdraw one.", "HeadlineTest", query="if_version"
    ),
    "POST /v1/previews": _Row("preview", "Rank, and log nothing.", "Slates", "Visit", "variant"),
    "GET /v1/past-slates": _Row(
        "findSlates", "Explain past slates.", "Past", query="visit_id user_id within"
    ),
    "GET /openapi.json": _Row("describe", "This document.", "application/json"),
    "GET /widget.js": _Row("getWidget", "The script for pages.", "text/javascript"),
}
_WITH_202 = "Accepted", "Erasure", "Takedown"
# msgspec describes these, and the types in them.
_TYPES = (
    *(Slates, Accepted, Erasure, Error, Card, Reason, Explanation, Past, Stories, Result, Pin),
    *(Placement, editing.Placements, editing.Pins, editing.Changes, edits.Takedown),
    *(editing.Undo, editing.Promotion, edits.Unpinned, HeadlineTests, HeadlineChange),
    *(ReaderCopy, PreferenceChange, LogPage, Labels, Showings),
)
_BODIES = {
    "Visit": "page-visit",
    "Article": "article-published",
    "Click": "click",
    "Impression": "impression",
    "Conversion": "conversion",
}
_REFUSALS = {
    400: "The request is malformed. Nothing was sent to Kafka.",
    401: "The key is missing or wrong.",
    403: "This key, origin or token does not allow it.",
    404: "There is no such thing.",
    409: "It cannot be done as things stand.",
    408: "The body did not arrive.",
    413: "It is past a limit.",
    429: "This address is calling too often with no key.",
    503: "Kafka cannot be reached, the replica is overloaded, or its catalog is too old.",
}
_TOKEN = {
    "description": "From a page with no key: the site's signature of user_id and entitlements."
}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(name: str) -> Schema:
    return {"content": {"application/json": {"schema": _ref(name)}}}


def _parameter(name: str, place: str) -> Schema:
    schema = {"type": "string", "minLength": int(place == "path"), "maxLength": MAX_ID}
    return {"name": name, "in": place, "required": place == "path", "schema": schema}


def _operation(method: str, path: str, open_to: OpenTo) -> Schema:
    name, summary, answer, body, query = _OPERATIONS[f"{method} {path}"]
    head, described = {"operationId": name, "summary": summary}, {"description": summary}
    if open_to is OpenTo.ANYONE:
        responses: dict[int, Schema] = {200: described | {"content": {answer: {}}}}
        if path == links.PATH:
            responses = {302: described, 403: {"description": "It is not a whole, signed link."}}
        return head | {"security": [], "responses": responses}
    responses = {202 if answer in _WITH_202 else 200: described | _json(answer)}
    responses |= {s: {"description": text} | _json("Error") for s, text in _REFUSALS.items()}
    return head | {
        "security": [{"editorKey" if open_to is OpenTo.EDITORS else "apiKey": []}],
        "parameters": [_parameter(each, "path") for each in re.findall(r"{(\w+)}", path)]
        + [_parameter(each, "query") for each in query.split()],
        **({"requestBody": {"required": True} | _json(body)} if body else {}),
        "responses": responses,
    }


def _schemas() -> dict[str, Schema]:
    _, schemas = msgspec.json.schema_components(_TYPES, ref_template="#/components/schemas/{name}")
    item, card = schemas["Item"], schemas.pop("Card")
    item["properties"] |= card["properties"]
    item["properties"]["why"] = _ref("Reason")
    schemas["Boost"]["properties"]["until"] = {"type": ["string", "number", "null"]}
    schemas["Undone"] = {"anyOf": [_ref("PlacementChange"), _ref("PinChange"), {"type": "object"}]}
    schemas["Overview"] = {"type": "object"}
    item["required"] += card["required"]
    for name, topic in _BODIES.items():
        schemas[name] = json_schema(topic) | {"title": name}
        del schemas[name]["$schema"]
        if name not in ("Article", "Conversion"):
            schemas[name]["properties"]["token"] = _TOKEN
        if name != "Visit":
            many = {"type": "array", "maxItems": MAX_EVENTS, "items": _ref(name)}
            schemas[f"{name}s"] = {"oneOf": [_ref(name), many]}
    visit = schemas["Visit"]
    visit["required"].remove("visit_id")
    made_up = {"description": "It is made up if absent."}
    visit["properties"]["visit_id"] = schema_of(ID, required=False) | made_up
    return schemas


@cache
def document(routes: tuple[tuple[str, str, OpenTo], ...]) -> bytes:
    """`routes` holds each one's method and path, and whom it is open to."""
    paths: dict[str, Schema] = {}
    for method, path, open_to in routes:
        paths.setdefault(path, {})[method.lower()] = _operation(method, path, open_to)
    keys = {
        name: {"type": "http", "scheme": "bearer", "description": f"The service's {flag}."}
        for name, flag in (("apiKey", "--api-key"), ("editorKey", "--editor-key"))
    }
    about = "Pages of an --allow-origin may ask for slates and send clicks and impressions keyless."
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "streamrec", "version": version("streamrec"), "description": about},
            "paths": paths,
            "components": {"schemas": _schemas(), "securitySchemes": keys},
        }
    )
