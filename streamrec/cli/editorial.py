"""`streamrec pin`, `pins`, `unpin` and `editors`."""

import time
from typing import Annotated

import msgspec
import typer

from streamrec.cli.options import duration_option, id_option, identifier, with_settings
from streamrec.cli.output import JsonFlag, finish, printable, stderr
from streamrec.errors import UserError
from streamrec.settings import DAY, Connection

ArticleId = Annotated[str, typer.Argument(metavar="ID", parser=identifier, help="The article.")]
Placement = Annotated[str | None, id_option("Only this placement.", "TEXT")]


@with_settings(Connection)
def pin(
    connection: Connection,
    article_id: ArticleId,
    slot: Annotated[int, typer.Option(min=1, max=100, help="Slots count from 1.")],
    seconds: Annotated[float, duration_option("Such as 90 or 2h.", "--for")],
    placement: Placement = None,
    as_json: JsonFlag = False,
) -> None:
    """Hold an article in one slot for a time. A visit's filters and a retraction still win."""
    from streamrec.catalog import edits
    from streamrec.catalog.catalog import Pin
    from streamrec.service.deployment import Deployment

    if not 0 < seconds <= 3650 * DAY:
        raise UserError("--for must be more than 0 and at most ten years")
    deployment = Deployment(connection)
    catalog, now = deployment.catalog(), time.time()
    wanted = Pin(article_id, slot, None if placement == "*" else placement, now, now + seconds)
    held = deployment.edit(edits.pin(catalog, wanted), catalog)
    if held.status != "live":
        stderr.print(f"warning: {article_id} is {held.status}; the pin works only while it is live")
    for warning in held.warnings if held.status == "live" else ():
        stderr.print(f"warning: {printable(warning)}", soft_wrap=True)
    text = f"Pinned {article_id} to slot {slot} until {held.until}."
    finish(msgspec.to_builtins(held), as_json, text)


@with_settings(Connection)
def pins(connection: Connection, as_json: JsonFlag = False) -> None:
    """List the pins in force."""
    from streamrec.catalog import edits
    from streamrec.service.deployment import Deployment

    held = edits.pins(Deployment(connection).catalog(), time.time())
    lines = [
        printable(f"{p.placement or 'everywhere'}, slot {p.slot}: {p.article_id} until {p.until}")
        for p in held
    ]
    finish({"pins": msgspec.to_builtins(held)}, as_json, *(lines or ["Nothing is pinned."]))


@with_settings(Connection)
def unpin(
    connection: Connection,
    article_id: ArticleId,
    placement: Placement = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove an article's pins."""
    from streamrec.catalog import edits
    from streamrec.service.deployment import Deployment

    deployment = Deployment(connection)
    edit = edits.unpin(deployment.catalog(), article_id, placement, time.time())
    removed = deployment.edit(edit).removed
    text = f"Unpinned {article_id}." if removed else f"{article_id} had no such pin."
    finish({"article_id": article_id, "removed": removed}, as_json, text)


@with_settings(Connection)
def editors(
    connection: Connection,
    add: Annotated[str | None, id_option("Print a new key for them.", "NAME")] = None,
    withdraw: Annotated[str | None, id_option("End their key.", "NAME")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the editors who have a key of their own, give one, or withdraw one."""
    from streamrec.catalog.editors import give_key, withdraw_key
    from streamrec.service.deployment import Deployment

    if add and withdraw:
        raise UserError("give only one of --add and --withdraw")
    deployment = Deployment(connection)
    catalog, now = deployment.catalog(), time.time()
    if add:
        edit, key = give_key(catalog, add, now)
        deployment.edit(edit)
        stderr.print(f"This is {printable(add)}'s key. It replaces any other, and is shown once:")
        finish({"editor": add, "key": key}, as_json, *([] if as_json else [key]))
        return
    if withdraw:
        deployment.edit(withdraw_key(catalog, withdraw, now), catalog)
        stderr.print(f"{printable(withdraw)}'s key is withdrawn. These editors still have one:")
    names = sorted(catalog.editor_keys.current)
    finish(
        {"editors": names}, as_json, *(map(printable, names or ["No editor has their own key."]))
    )
