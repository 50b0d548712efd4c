"""The `streamrec` command. Commands import what is heavy inside their own bodies."""

import copy
import importlib
import sys
from typing import Any

import typer
from typer.core import TyperCommand

from streamrec.cli.output import stderr
from streamrec.errors import UserError

# Each command is the function of that name in the module named beside it.
COMMANDS = {
    "demo": "demo",
    "broker": "broker",
    "run": "run",
    "topics": "topics",
    "doctor": "doctor",
    "backup": "backup",
    "restore": "backup",
    "feed": "feed",
    "simulate": "simulate",
    "replay": "replay",
    "inspect": "inspect",
    "validate": "validate",
    "schema": "validate",
    "placement": "placements",
    "pin": "editorial",
    "pins": "editorial",
    "unpin": "editorial",
    "editors": "editorial",
    "batch": "mail",
    "audience": "mail",
    "reader": "reader",
    "erase": "erase",
    "train": "train",
    "retrain": "retrain",
    "evaluate": "evaluate",
    "report": "report",
    "export": "export",
}


class _Command(TyperCommand):
    """Refuses two values for a flag that takes one, where Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        gathering = copy.copy(self)
        gathering.params = [copy.copy(p) for p in self.params if p.param_type_name == "option"]
        single = [option for option in gathering.params if not option.multiple]
        for option in single:
            option.multiple = True
        given, _, _ = gathering.make_parser(ctx).parse_args(list(args))
        for option in single:
            if len(set(given.get(option.name or "", ()))) > 1:
                raise UserError(f"{option.opts[0]} is given with several values, and takes one")
        return super().parse_args(ctx, args)


def build_command() -> Any:
    """The command tree, with a STREAMREC_* variable for every flag."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(help="A streaming news recommender on Kafka.")(lambda: None)
    for name, module in COMMANDS.items():
        function = getattr(importlib.import_module(f"streamrec.cli.{module}"), name)
        app.command(name, cls=_Command)(function)
    group: Any = typer.main.get_command(app)
    for command in group.commands.values():
        for parameter in command.params:
            if parameter.param_type_name == "option":
                flag = parameter.opts[0].removeprefix("--")
                parameter.envvar = "STREAMREC_" + flag.upper().replace("-", "_")
    return group


def main() -> None:
    """Run a command. A user's mistake is one line on standard error and exit status 2."""
    try:
        status = build_command().main(
            sys.argv[1:] or ["--help"], "streamrec", standalone_mode=False
        )
    except (UserError, OSError) as error:
        stderr.print(f"error: {error}", soft_wrap=True)
        status = 2
    except typer.Abort:
        status = 130
    except Exception as error:
        if hasattr(error, "format_message"):  # Typer does not export its usage errors' base
            stderr.print(f"error: {error.format_message()}", soft_wrap=True)
        elif type(error).__name__ == "KafkaException":  # by name, to keep start-up quick
            stderr.print(f"error: Kafka: {error.args[0].str()}", soft_wrap=True)
        else:
            raise
        status = 2
    sys.exit(status or 0)
