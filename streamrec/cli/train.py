"""`streamrec train`."""

import math
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamrec.cli.output import JsonFlag, finish, stderr
from streamrec.cli.period import Zone, time_flag
from streamrec.cli.stages import stages
from streamrec.errors import UserError
from streamrec.nrms.job import Job
from streamrec.settings import DEFAULT_ENCODER, time_zone

_IN_FOLDERS = "behaviors", "news", "history"  # such a file is part of a folder


class Preset(StrEnum):
    pretrained = "pretrained"
    paper = "paper"


def train(
    paths: Annotated[
        list[Path],
        Argument(metavar="FILE | DIR...", help="Page views, or MIND or EB-NeRD folders."),
    ],
    out: Annotated[Path, Option(help="The model folder to write.", file_okay=False)],
    articles: Annotated[
        Path | None, Option(metavar="FILE", help="For page views with no `title`: the catalog.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Use only the visits before this time.")
    ] = None,
    timezone: Zone = "UTC",
    preset: Annotated[
        Preset, Option(help="Build on a frozen sentence encoder, or train a word table.")
    ] = Preset.pretrained,
    encoder: Annotated[
        str, Option(help="For `pretrained`: `multilingual`, a hub name, or a folder.")
    ] = DEFAULT_ENCODER,
    glove: Annotated[
        Path | None,
        Option(help="For `paper`: a GloVe text file to start from.", exists=True, dir_okay=False),
    ] = None,
    epochs: Annotated[int, Option(min=0, help="The most passes over the log.")] = Job.epochs,
    patience: Annotated[
        int, Option(min=1, help="Stop after this many epochs with no better validation AUC.")
    ] = Job.patience,
    validation: Annotated[
        float, Option(help="The share of visits, the newest, on which epochs are compared.")
    ] = Job.validation,
    final_pass: Annotated[
        bool, Option(help="Once the best epoch is known, learn from the validation visits too.")
    ] = True,
    require_gain: Annotated[
        bool, Option(help="Keep the untrained network unless the best epoch clearly beats it.")
    ] = True,
    negatives: Annotated[
        int, Option(min=1, help="Unclicked articles for each click.")
    ] = Job.negatives,
    batch_size: Annotated[int, Option(min=1, help="Clicks in each step.")] = Job.batch_size,
    learning_rate: Annotated[
        float | None, Option(help="Adam's step size. Default: 0.0003, or for `paper` 0.001.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Fixes every random choice.")] = 0,
    device: Annotated[str, Option(help="cpu, cuda, cuda:N, or auto: CUDA when present.")] = "auto",
    cache_mb: Annotated[
        int, Option(min=0, help="Megabytes of frozen token states to keep between batches.")
    ] = Job.cache_mb,
    resume: Annotated[
        bool, Option("--resume", help="Carry on from the checkpoint in the model folder.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train NRMS on click logs or page views, and write a model folder."""
    if glove and preset is not Preset.paper:
        raise UserError("--glove fills the word table of --preset paper; add that, or leave it out")
    if encoder != DEFAULT_ENCODER and preset is Preset.paper:
        raise UserError("--preset paper has no sentence encoder; leave out --encoder")
    if not 0 < validation < 1:
        raise UserError(f"--validation is a share between 0 and 1, such as 0.2, not {validation:g}")
    if learning_rate is None:
        learning_rate = 1e-3 if preset is Preset.paper else Job.learning_rate
    if not 0 < learning_rate < math.inf:
        raise UserError("--learning-rate must be above 0")
    zone = time_zone(timezone)
    end = None if until is None else time_flag("--until", until, zone)

    from streamrec.datasets.logs import read_logs, read_views

    views = len(paths) == 1 and paths[0].is_file() and paths[0].stem.lower() not in _IN_FOLDERS
    if articles and not views:
        raise UserError("--articles is only for one file of page views")
    with stages() as stage:
        stage("Reading the logs", 0, 0)
        log = read_views(paths[0], articles, zone) if views else read_logs(paths, zone)
        stage("Reading the logs", len(log.visits), len(log.visits))
        from streamrec.nrms.training import train_model

        job = Job(
            *(out, preset.value, encoder, glove, end, validation, device, resume, epochs, patience),
            *(negatives, batch_size, learning_rate, seed, cache_mb, final_pass, require_gain),
        )
        record = train_model(log, job, stage, stderr.print)

    finish(
        record | {"out": str(out)},
        as_json,
        f"Visits: {record['training_visits']} for training and {record['validation_visits']} for "
        f"validation; {record['skipped_visits']} lacked a history, a click or a non-click.",
        f"Reads: {record['training_reads']} for training and {record['validation_reads']} for "
        "validation.",
        *_verdict(record),
        f"Wrote model {record['model']}. Use it with --model {out}",
    )


def _verdict(record: dict[str, Any]) -> Iterator[str]:
    """What was kept, and why."""
    auc = f"with validation AUC {record['validation_auc']:.4f}"
    gain = f"{record['gain']:+.4f} ± {record['gain_margin']:.4f} (95%, over readers)"
    if record["best_epoch"]:
        yield f"Kept epoch {record['best_epoch']} of {record['epochs']}, {auc}."
        yield f"With popularity, its gain in AUC over the untrained network is {gain}."
        return
    yield f"Kept the untrained network, {auc}."
    if record["gain"]:
        yield (
            f"With popularity, the best epoch's gain in AUC is {gain}, which may be luck. A longer "
            "log can tell, and --no-require-gain keeps that epoch anyway."
        )
    elif record["epochs"]:
        yield (
            "With popularity, no epoch beat it: whatever training learned, counting recent clicks "
            "tells as well, and the bandit does that. A longer log may teach more."
        )
    if record["preset"] == Preset.paper:
        yield "Warning: untrained, the paper preset is little better than chance. Do not deploy it."
