"""`streamrec placement`."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from streamrec.cli.options import identifier, with_settings
from streamrec.cli.output import JsonFlag, finish, printable, stderr
from streamrec.cli.period import Zone
from streamrec.errors import UserError
from streamrec.settings import Connection, time_zone


@with_settings(Connection)
def placement(
    connection: Connection,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", parser=identifier, help="Default: list them.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--set", metavar="FILE", help="Replace it with this JSON. - reads the input."),
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove it.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take its last change back.")] = False,
    promote: Annotated[
        str | None, typer.Option(metavar="VARIANT", help="End its experiment with this winner.")
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="List its changes.")] = False,
    timezone: Zone = "UTC",
    as_json: JsonFlag = False,
) -> None:
    """Show or change a placement: the settings of one place on a page."""
    from streamrec.catalog import edits
    from streamrec.catalog.placements import read_placement
    from streamrec.service.deployment import Deployment

    changes = sum(map(bool, (file, delete, undo, promote)))
    if changes + history > 1:
        raise UserError("give only one of --set, --delete, --undo, --promote and --history")
    if changes and not name:
        raise UserError("name the placement to change")
    wanted = read_placement(_read(file), name or "", time_zone(timezone)) if file else None
    deployment = Deployment(connection)
    catalog, now = deployment.catalog(), time.time()
    found: list[Any]
    if name and changes:
        if promote:
            edit = edits.promote(catalog, name, promote, now)
        elif undo:
            edit = edits.undo_placement(catalog, name, now)
        else:
            edit = edits.set_placement(catalog, name, wanted, now)
        found = [deployment.edit(edit, catalog)]
        for warning in filter(None, found[0].warnings + found[0].boost_warnings):
            stderr.print(f"warning: {printable(warning)}", soft_wrap=True)
    elif history:
        found, *_ = edits.changes(catalog, name, None, sys.maxsize)
    else:
        found = [each for each in edits.placements(catalog) if name in (None, each.name)]
    lines = [
        printable(f"{each.name}  {each.changed_at}  {each.action}  {_json(each.placement)}")
        for each in found
    ]
    nothing = f"There is no placement {printable(name)}." if name else "There are no placements."
    finish({"placements": msgspec.to_builtins(found)}, as_json, *(lines or [nothing]))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _read(file: Path) -> Any:
    try:
        return json.loads(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON: {error}") from None
