"""`streamrec batch` and `audience`."""

import time
from contextlib import closing
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.editorial import ArticleId
from streamrec.cli.options import id_option, with_settings
from streamrec.cli.output import JsonFlag, counted, finish, printable, stderr
from streamrec.cli.stages import ending_on_signals, stages
from streamrec.errors import UserError
from streamrec.settings import Connection

_LIST = "A list of ids, or a table with a user_id column."
_COUNTS = "readers new_readers repeated without_id empty from_an_earlier_run erased slots_withdrawn"


@with_settings(Connection)
def batch(
    connection: Connection,
    placement: Annotated[str, id_option("The mail's settings.", "NAME")],
    name: Annotated[str, id_option("This sending, such as its date.", "ID", "--id")],
    readers: Annotated[Path, typer.Option(help=_LIST, dir_okay=False)],
    out: Annotated[Path, typer.Option(help="The file to write.", dir_okay=False)],
    links: Annotated[
        str | None, typer.Option(metavar="URL", help="The API's public address, to track links.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(help="The API's key, which signs them.")] = None,
    api_key_file: Annotated[Path | None, typer.Option(help="A file that holds that key.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write each reader's slate for a mail, as a line of JSON. The same --id gives the same."""
    from streamrec.datasets.ids import listed_readers
    from streamrec.kafka.properties import secret
    from streamrec.mail.batch import Mail
    from streamrec.mail.lines import lines
    from streamrec.service.deployment import Deployment
    from streamrec.web.api.links import link_maker

    key = (secret(api_key, api_key_file, "--api-key") or "").strip().encode()
    link = link_maker(links, key) if links else None
    unfinished = out.with_name(f".{out.name}.partial")
    if out.exists() and out.samefile(readers):
        raise UserError("--out is the file of readers")
    with ending_on_signals(), closing(Mail(placement, name)) as mail, stages() as report:
        mail.add(listed_readers(readers, ("site", "entitlements")))
        if not mail.counts["readers"]:
            raise UserError(f"{readers} has no ids")
        deployment = Deployment(connection)
        if placement not in (saved := deployment.catalog().placements.current):
            advice = "".join(f"; did you mean {n}?" for n in get_close_matches(placement, saved, 1))
            raise UserError(printable(f"there is no placement {placement}{advice}"))
        try:
            with unfinished.open("wb") as file:
                mail.fetch(connection, report)
                erased = deployment.erased() if mail.counts["from_an_earlier_run"] else None
                state = deployment.catalog(), erased
                file.writelines(lines(mail.slates(), *state, link, mail.counts, time.time()))
            unfinished.replace(out)
        finally:
            unfinished.unlink(missing_ok=True)
    counts = {name: mail.counts[name] for name in _COUNTS.split()}
    notes = counted({name: n for name, n in counts.items() if n and name != "readers"})
    written = counts["readers"] - counts["erased"]
    text = f"Wrote {written:,} slates to {out}" + (f" ({notes})." if notes else ".")
    finish({"out": str(out), **counts}, as_json, text)


@with_settings(Connection)
def audience(
    connection: Connection,
    article_id: ArticleId,
    count: Annotated[int, typer.Option(min=1, help="How many readers.")] = 1000,
    readers: Annotated[Path | None, typer.Option(help=f"Only among these. {_LIST}")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the readers most likely to open a story, without those who have read or muted it."""
    from streamrec.datasets.ids import listed_readers
    from streamrec.mail.audience import Audience
    from streamrec.service.deployment import Deployment

    among = {each.user_id or "" for each in listed_readers(readers)} if readers else None
    deployment = Deployment(connection)
    with stages() as report:
        found = Audience(deployment.catalog_with_vectors(), article_id, time.time(), among)
        leaving = deployment.queued_erasures()
        deployment.read_readers(
            found.take, lambda left, total: report("Reading readers", total - left, total)
        )
    best = dict(found.best(count, leaving))
    stderr.print(f"The best {len(best):,} of {len(found):,} readers who might open it.")
    result = {"article_id": article_id, "readers": [*best], "scores": [*best.values()]}
    finish(result, as_json, *["\n".join(map(printable, best))] * bool(best and not as_json))
