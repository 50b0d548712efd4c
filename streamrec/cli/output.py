"""How commands speak: results on standard output, everything else on standard error."""

import json
import logging
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

# Markup is off because headlines and ids are users' text, and may hold [brackets] or :colons:.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)
stdout = Console(markup=False, emoji=False, highlight=False)


def progress_bars() -> Progress:
    """Progress bars on standard error, to use as a context manager."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=stderr, redirect_stdout=False)


def finish(result: dict[str, Any], as_json: bool, *for_people: RenderableType) -> None:
    """Print a command's result. With --json, the text for people moves to standard error."""
    for part in for_people:
        (stderr if as_json else stdout).print(part, soft_wrap=isinstance(part, str))
    if as_json:
        print(json.dumps(result, allow_nan=False))


def log_to_stderr(level: int) -> None:
    """Show the service's log. Faust's and aiokafka's is left out: the workers report for them."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("streamrec").setLevel(level)
    # Faust logs under the name of the module that subclasses it, too.
    for library in ("faust", "mode", "aiokafka", "asyncio", "streamrec.stream.faust_transport"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
