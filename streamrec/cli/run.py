"""`streamrec run`."""

import gc
import logging
import signal
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.options import with_settings
from streamrec.cli.output import log_to_stderr
from streamrec.errors import UserError
from streamrec.settings import Settings

log = logging.getLogger(__name__)

# A collection stops every thread for about 1 µs an object. So the young objects are kept few, and a
# collection of all of them is rare.
GC_THRESHOLDS = 2000, 2, 100


@with_settings(Settings, needs_brokers=False)
def run(
    settings: Settings,
    role: Annotated[
        list[str] | None,
        typer.Option(help="intake, articles, ranker, learner, api, or by default all. Repeat it."),
    ] = None,
    metrics_port: Annotated[
        int, typer.Option(min=0, max=65535, help="Serve /metrics, /healthz and /readyz. 0: don't.")
    ] = 0,
    metrics_host: Annotated[str, typer.Option(help="The address to serve them on.")] = "127.0.0.1",
    log_format: Annotated[
        str, typer.Option(metavar="text|json", help="With json, each line is one object.")
    ] = "text",
    data_dir: Annotated[
        Path | None,
        typer.Option(help="With no --bootstrap-servers, run a broker that keeps its topics here."),
    ] = None,
    broker_port: Annotated[
        int, typer.Option(min=0, max=65535, help="That broker's port on 127.0.0.1. 0: a free one.")
    ] = 0,
) -> None:
    """Run the service until it is stopped. Creates the topics that are missing."""
    if not settings.bootstrap_servers and not data_dir:
        raise UserError(
            "--bootstrap-servers is missing; with --data-dir it runs a broker of its own"
        )
    if log_format.lower() not in ("text", "json"):
        raise UserError(f"--log-format is text or json, not {log_format!r}")
    log_to_stderr(logging.INFO, as_json := log_format.lower() == "json")
    try:
        _serve(
            settings, ",".join(role or ["all"]), (metrics_host, metrics_port), data_dir, broker_port
        )
    except Exception as error:
        if not as_json:
            raise
        expected = isinstance(error, UserError | OSError)
        log.error("%s", error, exc_info=not expected)
        raise typer.Exit(2 if expected else 1) from None


def _roles(wanted: str, settings: Settings) -> list[str]:
    from streamrec.service.runner import API, ROLES

    names = set(wanted.lower().replace(",", " ").split())
    if not names or not names <= {*ROLES, API, "all"}:
        raise UserError(f"--role is one of {', '.join(ROLES)}, {API} or all, not {wanted!r}")
    if API in names and not settings.api_port:
        raise UserError("--role api needs --api-port")
    known = (*ROLES, API) if settings.api_port else ROLES
    return [name for name in known if names & {name, "all"}]


def _serve(
    settings: Settings, role: str, metrics: tuple[str, int], data_dir: Path | None, broker_port: int
) -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    from streamrec.local.broker import LocalKafka
    from streamrec.service import probes, watchdog
    from streamrec.service.runner import Service

    kafka = None
    if data_dir and not settings.bootstrap_servers:
        kafka = LocalKafka(data_dir, broker_port or None)
        settings = replace(settings.unsecured(), bootstrap_servers=kafka.bootstrap_servers)
    gc.set_threshold(*GC_THRESHOLDS)
    service = Service(settings, _roles(role, settings))
    with watchdog.exit_if_frozen(), ExitStack() as stack:
        if metrics[1]:
            stack.enter_context(probes.serve(service, *metrics))
        if kafka:
            log.info("starting Kafka at %s, in %s", kafka.bootstrap_servers, kafka.data_dir)
            stack.enter_context(kafka)
        stack.enter_context(service)
        announced = False
        while not signals and not service.stop.is_set():
            if kafka and not kafka.pids:
                raise UserError(f"Kafka stopped by itself; see {kafka.data_dir}/node-0/kafka.log")
            if service.ready and not announced:
                log.info("ready: %s, with model %s", ", ".join(service.roles), service.model.id)
                announced = True
            time.sleep(0.05)
