"""From a click log to a model folder."""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from streamrec.datasets.logs import Log
from streamrec.errors import UserError
from streamrec.nrms.checkpoint import CHECKPOINT, Checkpoint
from streamrec.nrms.examples import Examples
from streamrec.nrms.job import Job
from streamrec.nrms.model import Architecture, Model, save_model
from streamrec.nrms.popularity import click_lifts
from streamrec.nrms.presets import start_paper, start_pretrained
from streamrec.nrms.sequences import Sequences, as_visits, readings_of
from streamrec.nrms.trainer import Report, Trainer
from streamrec.times import format_time


class TooLittle(UserError):
    """The log has too little to train on, or to validate on."""


def train_model(
    log: Log,
    job: Job,
    report: Report,
    say: Callable[[str], None],
    rival: Model | None = None,
    seen_until: float = -math.inf,
) -> dict[str, Any]:
    """Write the model folder, and return the record of the run that is stored in it.

    A `rival` is the model to beat. Validation begins after it has `seen_until`.
    """
    device = choose_device(job.device)
    checkpoint = job.out / CHECKPOINT
    if job.resume and not checkpoint.is_file():
        raise UserError(f"there is no {checkpoint} to resume from; start without --resume")
    titles = {name: article.title for name, article in log.articles.items() if article.title}
    if not titles:
        raise TooLittle(
            "the log has no titles to learn from. For EB-NeRD, put articles.parquet in the folder "
            "or the one above; `evaluate` works without it"
        )
    first, cut, last = split_by_time(log, job.until, job.validation)
    cut, end = max(cut, seen_until + 0.001), math.nextafter(last, math.inf)
    visits = [visit for visit in log.visits if visit.time < end]
    place, history = bisect_left([visit.time for visit in visits], cut), Architecture().history
    lifts = click_lifts(visits)
    training = Examples(visits[:place], lifts[:place], titles, history)
    later = Examples(visits[place:], lifts[place:], titles, history)
    # The paper trains on clicked slates alone.
    timed = log.readings if job.preset != "paper" else []
    readings = readings_of(timed, visits if job.preset != "paper" else (), history)
    reads, later_reads = Sequences(readings, titles, end=cut), Sequences(readings, titles, cut, end)
    read_next = as_visits(timed, titles, cut, end)
    no_lifts = [np.zeros(len(visit.candidates), np.float32) for visit in read_next]
    validation = Examples(visits[place:] + read_next, lifts[place:] + no_lifts, titles, history)
    if not (training or reads) or not validation:
        raise TooLittle(
            f"too few usable visits and reads: {len(training.visits) + len(reads)} to train on and "
            f"{len(validation.visits)} later ones to validate on. A visit needs a history, a "
            "clicked article and an unclicked one, and a read an earlier one, all with titles"
            + ". The paper preset learns from visits alone"
            * (job.preset == "paper")
        )
    job.out.mkdir(parents=True, exist_ok=True)

    report("Building the network", 0, 1)
    torch.manual_seed(job.seed)
    if job.preset == "paper":
        start = start_paper(job.glove, training.titles(), titles.values(), device)
    else:
        start = start_pretrained(
            job.encoder, [*dict.fromkeys(training.titles() + reads.titles())], device
        )
    report("Building the network", 1, 1)

    run: dict[str, object] = {
        "preset": job.preset,
        "encoder": start.network.settings.encoder,
        "words": _fingerprint(
            [*start.network.settings.vocabulary, start.network.settings.word_dim]
        ),
        "visits": _fingerprint([len(training), len(reads), *((v.time, v.clicked) for v in visits)]),
        "loss": "softmax with popularity",
        "seed": job.seed,
        "negatives": job.negatives,
        "batch_size": job.batch_size,
        "learning_rate": job.learning_rate,
    }
    state = Checkpoint(start.network, job.learning_rate, run)
    if job.resume:
        state.restore(checkpoint)
    trainer = Trainer(start, state, job, report, say)
    model, kept, gain = trainer.fit(
        [training, reads], validation, [later, later_reads], checkpoint, rival
    )

    aucs = state.position.aucs
    record = {key: value for key, value in run.items() if key not in ("words", "visits")} | {
        "model": model.id,
        "device": str(device),
        "first_visit": format_time(first),
        "validation_from": format_time(cut),
        "last_visit": format_time(last),
        "training_visits": len(training.visits),
        "validation_visits": len(later.visits),
        "skipped_visits": len(visits) - len(training.visits) - len(later.visits),
        "training_reads": len(reads),
        "validation_reads": len(validation.visits) - len(later.visits),
        "epochs": len(aucs) - 1,
        "best_epoch": kept,
        "validation_auc": aucs[kept],
        "validation_auc_by_epoch": aucs,
        "validation_auc_with_popularity_by_epoch": state.position.aucs_with_popularity,
        "gain": gain.mean,
        "gain_margin": gain.margin,
        "final_pass": job.final_pass,
    }
    # `evaluate` distrusts a model between these two times, and an untrained one has seen no click.
    unseen = () if kept else ("first_visit", "last_visit")
    save_model(model, job.out, {key: record[key] for key in record if key not in unseen})
    return record


def split_by_time(log: Log, until: float | None, share: float) -> tuple[float, float, float]:
    """Of the visits and reads before `until`: the first, where `share` begins, and the last."""
    times = sorted(
        [*(v.time for v in log.visits), *(t for each in log.readings for t in each.times)]
    )
    if not times:
        raise TooLittle("no view in the log has a reader")
    end = len(times) if until is None else bisect_left(times, until)
    if until is not None and not end:
        raise UserError(
            f"no visit is before --until {format_time(until)}; the log runs from "
            f"{format_time(times[0])} to {format_time(times[-1])}"
        )
    return times[0], times[end - max(1, round(end * share))], times[end - 1]


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA where it is present, else the CPU. Any other name must work in torch."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.ones(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:100]
        raise UserError(f"cannot use --device {name} ({cause}); try cpu, cuda or auto") from None
    return torch.device(name)


def _fingerprint(values: list[object]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
