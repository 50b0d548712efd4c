"""`streamrec erase`."""

from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.options import duration_option, identifier, with_settings
from streamrec.cli.output import JsonFlag, finish, printable
from streamrec.errors import UserError
from streamrec.settings import Connection


@with_settings(Connection)
def erase(
    connection: Connection,
    user_ids: Annotated[list[str] | None, typer.Argument(metavar="USER_ID...")] = None,
    file: Annotated[
        Path | None, typer.Option(help="A list of ids, or a table with a user_id column.")
    ] = None,
    wait: Annotated[float, duration_option("For rankers to confirm.")] = 10.0,
    as_json: JsonFlag = False,
) -> None:
    """Remove readers' histories, preferences and open slates, from memory and from stored state."""
    from streamrec.datasets.ids import listed_readers, whom_to_erase
    from streamrec.service.deployment import Deployment

    listed = {each.written: each.user_id for each in listed_readers(file)} if file else {}
    listed |= {user_id: user_id for user_id in map(identifier, user_ids or ())}
    if not listed:
        raise UserError(f"{file} has no ids" if file else "give a USER_ID, or --file")
    deployment = Deployment(connection)
    known = deployment.known_readers({*listed, *filter(None, listed.values())})
    if not (ids := whom_to_erase(listed, known)):
        raise UserError(f"{file} has only placeholders, such as {next(iter(listed))!r}")
    done = deployment.erase(ids, wait)
    queued = [user_id for user_id in ids if user_id not in done]
    unknown = [user_id for user_id in ids if user_id not in known]
    result = {"status": "queued" if queued else "erased", "erased": len(done), "queued": queued}
    result |= {"known": len(ids) - len(unknown), "unknown": unknown}
    who = printable(ids[0]) if len(ids) == 1 else f"{len(queued) or len(ids):,} readers"
    later = f"The erasure of {who} is queued in Kafka, and takes effect when a ranker reaches it."
    names = ", ".join(map(repr, unknown[:5])) + ", …" * (len(unknown) > 5)
    stored = f"Known to the service: {result['known']:,} of {len(ids):,}."
    stored += f" Nothing was stored for {names}." if unknown else ""
    one = {"user_id": ids[0]} if len(ids) == 1 else {}
    finish(one | result, as_json, later if queued else f"Erased {who}.", stored)
