"""Turns the fields of a settings class into a command's flags."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any

import typer

from streamrec.errors import UserError
from streamrec.settings import Connection
from streamrec.times import parse_duration

Command = Callable[..., None]


def duration(text: str) -> float:
    """The parser of every duration flag."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def identifier(text: str) -> str:
    """The parser of every id, which holds it to the same rules as an id in an event."""
    if not 0 < len(text) <= 256 or text != text.encode(errors="replace").decode():
        raise typer.BadParameter("an id is 1 to 256 characters of valid UTF-8")
    return text


def _parameter(setting: Field[Any]) -> inspect.Parameter:
    rules = setting.metadata
    option = typer.Option(
        "--" + setting.name.replace("_", "-"),
        help=rules["help"],
        parser=duration if rules.get("duration") else None,
        metavar="DURATION" if rules.get("duration") else "|".join(rules.get("choices", ())) or None,
    )
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=setting.default,
        annotation=Annotated[setting.type, option],
    )


def with_settings(kind: type[Connection], needs_brokers: bool = True) -> Callable[..., Command]:
    """Give a command a flag for each field of `kind`, gathered into its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            settings = kind(**{field.name: arguments.pop(field.name) for field in fields(kind)})
            if needs_brokers and not settings.bootstrap_servers:
                raise UserError("--bootstrap-servers is missing; `streamrec broker` starts one")
            command(settings, **arguments)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*own, *map(_parameter, fields(kind))]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate
