"""`streamrec retrain`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.options import with_settings
from streamrec.cli.output import JsonFlag, finish, stderr
from streamrec.cli.period import Since, Until, Zone, period
from streamrec.cli.stages import stages
from streamrec.nrms.job import Job
from streamrec.settings import Connection

CURRENT = "current"


@with_settings(Connection)
def retrain(
    connection: Connection,
    out: Annotated[
        Path, typer.Option(help="Gets a folder for each model, and `current`.", file_okay=False)
    ],
    model: Annotated[
        Path | None, typer.Option(help="The model to beat. Default: `current`, or the untrained.")
    ] = None,
    encoder: Annotated[
        str, typer.Option(help="The sentence encoder, where there is no model yet.")
    ] = Job.encoder,
    since: Since = None,
    until: Until = "30m",
    timezone: Zone = "UTC",
    epochs: Annotated[int, typer.Option(min=1, help="The most passes over the log.")] = Job.epochs,
    device: Annotated[str, typer.Option(help="As for `train`.")] = Job.device,
    as_json: JsonFlag = False,
) -> None:
    """Export, train, and write a model only if it beats the present one on the newest visits."""
    from streamrec.cli.export import read_deployment
    from streamrec.datasets.logs import read_logs
    from streamrec.evaluation.comparison import training_period
    from streamrec.nrms.model import DESCRIPTION, WEIGHTS, load_model
    from streamrec.nrms.training import TooLittle, train_model

    current = out / CURRENT
    model = model or (current if current.exists() else None)
    present = load_model(model, encoder)
    out.mkdir(parents=True, exist_ok=True)
    # The export holds readers' histories, and must not outlive the run.
    with tempfile.TemporaryDirectory() as scratch:
        logs, trained = Path(scratch, "logs"), Path(scratch, "model")
        job = Job(trained, encoder=present.encoder or encoder, epochs=epochs, device=device)
        try:
            if not read_deployment(connection, logs, *period(since, until, timezone))["out"]:
                raise TooLittle("the log has no visit and no read")
            with stages() as stage:
                rival = present if model else None, training_period(model)[1]
                record = train_model(read_logs([logs]), job, stage, stderr.print, *rival)
        except TooLittle as error:
            result = {"written": False, "model": present.id, "cause": str(error)}
            return finish(result, as_json, f"Model {present.id} stays: {error}.")
        gain = f"{record['gain']:+.4f} ± {record['gain_margin']:.4f} (95%, over readers)"
        if not record["best_epoch"]:
            verdict = f"Model {present.id} stays: training's gain in AUC over it is {gain}."
            return finish(record | {"written": False, "model": present.id}, as_json, verdict)
        (folder := out / record["model"]).mkdir(exist_ok=True)
        for name in (WEIGHTS, DESCRIPTION):
            shutil.copy(trained / name, folder)
    link = out / f".{CURRENT}-{folder.name}"
    link.unlink(missing_ok=True)
    link.symlink_to(folder.name)
    link.replace(current)
    finish(
        record | {"written": True, "out": str(folder)},
        as_json,
        f"Model {folder.name} gains {gain} in AUC over {present.id}.",
        f"Roll it out by restarting the roles with --model {current}",
    )
