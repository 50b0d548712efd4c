"""`streamrec reader`."""

import time
from typing import Annotated

import msgspec
import typer

from streamrec.cli.options import identifier, with_settings
from streamrec.cli.output import JsonFlag, finish, printable, stderr
from streamrec.settings import Connection


@with_settings(Connection)
def reader(
    connection: Connection,
    user_id: Annotated[str, typer.Argument(metavar="USER_ID", parser=identifier)],
    as_json: JsonFlag = False,
) -> None:
    """Print a copy of all that is held on a reader, with their slates from the log."""
    from streamrec.evaluation.reader_copy import as_text, copy_of, slates_of
    from streamrec.readers.reader import Reader
    from streamrec.service.deployment import Deployment

    with stderr.status("Reading the state and the log"):
        deployment = Deployment(connection)
        leaving = user_id in deployment.queued_erasures()
        stored, catalog = Reader() if leaving else deployment.reader(user_id), deployment.catalog()
        deployment.find_slates(past := slates_of(user_id, stored))
    found = copy_of(user_id, stored, past, catalog, time.time())
    finish(
        msgspec.to_builtins(found), as_json, *(() if as_json else map(printable, as_text(found)))
    )
