"""The training loop: epochs, validation, early stopping and the finished model."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from streamrec.errors import UserError
from streamrec.intervals import Mean
from streamrec.nrms.cache import WordCache
from streamrec.nrms.checkpoint import Checkpoint, Weights
from streamrec.nrms.examples import Examples
from streamrec.nrms.job import Job
from streamrec.nrms.model import Model
from streamrec.nrms.presets import Start
from streamrec.nrms.readers import Vectors
from streamrec.nrms.sequences import Sequences
from streamrec.nrms.titles import TitleEncoder
from streamrec.nrms.validation import Validated, gain_over, score_visits

Report = Callable[[str, int, int], None]  # a stage's name, how much of it is done, and its total
Sources = Sequence[Examples | Sequences]

_SAVE_EVERY = 60.0  # seconds
_BLOCK = 512  # titles or visits handled at once outside training steps
# The default encoder's, on real headlines: the deviation of the scores within a visit.
_USUAL_SPREAD = 0.11


class Result(NamedTuple):
    model: Model
    epoch: int  # the one kept, where 0 is the untrained network
    gain: Mean  # of the best epoch over the untrained network, or the rival


class Trainer:
    """Trains `state.network`. A run that is resumed takes the same steps as one never stopped."""

    def __init__(
        self,
        start: Start,
        state: Checkpoint,
        job: Job,
        report: Report,
        say: Callable[[str], None],
    ) -> None:
        self._network, self._start = start.network, start
        self._words = WordCache(start.words, job.cache_mb * 10**6)
        self._state, self._job, self._report, self._say = state, job, report, say

    def fit(
        self,
        training: Sources,
        validation: Examples,
        newest: Sources,
        checkpoint: Path,
        rival: Model | None = None,
    ) -> Result:
        """Keep the epoch that validates best, if it clearly beats the `rival` or the untrained one.

        With `final_pass`, it then learns from the `newest`, which validated it, as often as from
        the others: they are the most like what the model will meet.
        """
        state, position, job = self._state, self._state.position, self._job
        resumed = state.weights()
        untrained = self._scores(validation, state.start)
        self._network.load_state_dict(resumed)
        if not position.aucs:
            self._end_epoch(untrained, checkpoint)
        while (epoch := len(position.aucs)) <= min(job.epochs, position.best_epoch + job.patience):
            saved = time.monotonic()
            for step in self._epoch(training, epoch, f"Epoch {epoch}", position.step):
                position.step = step
                if time.monotonic() - saved >= _SAVE_EVERY:
                    state.save(checkpoint)
                    saved = time.monotonic()
            self._end_epoch(self._scores(validation), checkpoint)

        best = self._scores(validation, state.best) if position.best_epoch else untrained
        bar = self._scores_of(rival, validation) if rival else untrained
        gain = gain_over(bar, best, [visit.user_id for visit in validation.visits])
        if not position.best_epoch or (job.require_gain and gain.low <= 0):
            self._network.load_state_dict(state.start)
            return Result(self._calibrated_model(untrained, untrained), 0, gain)
        if job.final_pass:
            state.optimizer.state.clear()  # its momentum belongs to the last epoch, not the best
            for epoch in range(1, position.best_epoch + 1):
                for _ in self._epoch(newest, epoch, "Learning from the newest visits"):
                    pass
            best = self._scores(validation)
        return Result(self._calibrated_model(best, untrained), position.best_epoch, gain)

    def _end_epoch(self, scores: Validated, checkpoint: Path) -> None:
        position = self._state.position
        epoch, position.step = len(position.aucs), 0
        position.aucs.append(float(scores.alone.mean()))
        position.aucs_with_popularity.append(float(scores.with_popularity.mean()))
        if position.best_epoch == epoch:
            self._state.best = self._state.weights()
        self._state.save(checkpoint)
        self._say(
            f"epoch {epoch}: validation AUC {position.aucs[-1]:.4f} alone, "
            f"{position.aucs_with_popularity[-1]:.4f} with popularity"
        )

    def _epoch(self, sources: Sources, epoch: int, label: str, done: int = 0) -> Iterator[int]:
        """Take the steps after the first `done`, and yield the count after each."""
        network, optimizer, job = self._network.train(), self._state.optimizer, self._job
        device = network.news.q.device
        rng = np.random.default_rng([job.seed, epoch])
        steps = [(each, chosen) for each in sources for chosen in each.steps(job.batch_size, rng)]
        for step, place in [*enumerate(rng.permutation(len(steps)))][done:]:
            rng = np.random.default_rng([job.seed, epoch, 1 + step])
            torch.manual_seed(int(rng.integers(2**63)))
            source, chosen = steps[place]
            batch = source.batch(chosen, job.negatives, rng)
            scores = network(
                self._words(batch.titles),
                torch.tensor(batch.histories, device=device),
                torch.tensor(batch.candidates, device=device),
            )
            loss = network.loss(scores, torch.tensor(batch.lifts, device=device))
            if not loss.isfinite():
                raise UserError("training diverged; try a lower --learning-rate")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            self._report(label, step + 1, len(steps))
            yield step + 1

    def _scores(self, examples: Examples, weights: Weights | None = None) -> Validated:
        """With `weights`, the network takes them first."""
        if weights:
            self._network.load_state_dict(weights)
        rows, r = self._articles(examples)
        if not np.isfinite(r).all():
            raise UserError("training diverged; try a lower --learning-rate")
        return score_visits(examples, rows, r, self._readers(self._model(), examples, rows, r))

    def _scores_of(self, model: Model, examples: Examples) -> Validated:
        rows = {title: row for row, title in enumerate(examples.titles())}
        r = TitleEncoder(model).encode(list(rows))
        return score_visits(examples, rows, r, self._readers(model, examples, rows, r))

    def _calibrated_model(self, scores: Validated, untrained: Validated) -> Model:
        """The network, scaled so that its scores spread as the bandit's priors expect.

        That is as the untrained network's do on the same visits, unless that is the paper's,
        whose word vectors start at random.
        """
        model = self._model()
        spread = untrained.spread * self._start.scale if model.settings.residual else _USUAL_SPREAD
        settings = replace(
            model.settings,
            article_scale=spread / scores.spread if spread and scores.spread else 1.0,
            reader_scale=1 / max(1.0, round(scores.longest_reader, 3)),
        )
        return Model(settings, model.weights)

    def _model(self) -> Model:
        weights = {k: v.cpu().numpy().copy() for k, v in self._network.state_dict().items()}
        return Model(self._network.settings, weights | self._start.frozen)

    @torch.no_grad()
    def _articles(self, examples: Examples) -> tuple[dict[str, int], Vectors]:
        titles = sorted(examples.titles(), key=len)
        self._network.eval()
        parts = []
        for start in range(0, len(titles), _BLOCK):
            block = titles[start : start + _BLOCK]
            parts.append(self._network.encode_titles(self._words(block)).cpu().numpy())
            self._report("Encoding titles", start + len(block), len(titles))
        return {title: row for row, title in enumerate(titles)}, np.concatenate(parts)

    def _readers(
        self, model: Model, examples: Examples, rows: dict[str, int], r: Vectors
    ) -> Iterator[Vectors]:
        """Each visit's u, by the code that serves it."""
        for start in range(0, len(examples.visits), _BLOCK):
            visits = examples.visits[start : start + _BLOCK]
            histories: NDArray[np.int32] = np.full((len(visits), model.history), -1, np.int32)
            for history, visit in zip(histories, visits, strict=True):
                read = examples.history(visit)
                history[: len(read)] = [rows[title] for title in read]
            self._report("Encoding readers", start + len(visits), len(examples.visits))
            yield from model.encode_readers(r, histories)
