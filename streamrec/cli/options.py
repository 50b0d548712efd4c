"""Turns the fields of a settings class into a command's flags."""

import functools
import inspect
import os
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


def duration_option(help: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, parser=duration, metavar="DURATION", help=help, **details)


def identifier(text: str) -> str:
    """The parser of every id, which holds it to the same rules as an id in an event."""
    if not 0 < len(text) <= 256 or text != text.encode(errors="replace").decode():
        raise typer.BadParameter("an id is 1 to 256 characters of valid UTF-8")
    return text


def id_option(help: str, metavar: str = "ID", *names: str) -> Any:
    return typer.Option(*names, parser=identifier, metavar=metavar, help=help)


def _one_to_a_line(context: typer.Context, option: typer.CallbackParam, given: Any) -> Any:
    """Typer would split a repeated flag's variable at every space, even inside a value."""
    source = context.get_parameter_source(option.name or "")
    if source and source.name == "ENVIRONMENT":
        return os.environ[str(option.envvar)].split("\n")
    return given


def _parameter(setting: Field[Any]) -> inspect.Parameter:
    rules, flag = setting.metadata, "--" + setting.name.replace("_", "-")
    kind, default = setting.type, setting.default
    if rules.get("repeated"):
        kind, default = list[str] | None, None
        option = typer.Option(
            flag, help=rules["help"], metavar=rules["repeated"], callback=_one_to_a_line
        )
    elif rules.get("duration"):
        option = duration_option(rules["help"], flag)
    else:
        metavar = "|".join(rules.get("choices", ())) or None
        option = typer.Option(flag, help=rules["help"], metavar=metavar)
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, option],
    )


def with_settings(kind: type[Connection], needs_brokers: bool = True) -> Callable[..., Command]:
    """Give a command a flag for each field of `kind`, gathered into its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {field.name: arguments.pop(field.name) for field in fields(kind)}
            for name in (field.name for field in fields(kind) if "repeated" in field.metadata):
                given[name] = tuple(given[name] or ())
            settings = kind(**given)
            if needs_brokers and not settings.bootstrap_servers:
                raise UserError("--bootstrap-servers is missing; `streamrec broker` starts one")
            if settings.bootstrap_servers:
                from streamrec.kafka.security import properties

                properties(settings)  # a mistake in them is reported before anything slow starts
            command(settings, **arguments)

        own = list(inspect.signature(command).parameters.values())[1:]
        security_last = sorted(fields(kind), key=lambda field: field.kw_only is True)
        parameters = [*own, *map(_parameter, security_last)]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate
