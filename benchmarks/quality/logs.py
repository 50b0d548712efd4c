"""Vowpal Wabbit and LightGBM on a real log, with the features that `streamrec evaluate` uses."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.quality import trees
from benchmarks.quality.peers import WABBIT, Options, search
from benchmarks.quality.vectors import MODEL, encoded_log
from benchmarks.quality.wabbit import Wabbit, score_log
from streamrec.errors import UserError
from streamrec.evaluation.comparison import Evaluation, check_scorable, measure_all
from streamrec.evaluation.playback import POLICIES, Playback, Scored
from streamrec.settings import MINUTE


def play(folder: Path, score_from: float) -> list[Scored]:
    """With the untrained model. Every impression's features are kept in memory."""
    log, vectors = encoded_log(folder)
    check_scorable(log, score_from)
    if log.visits[0].time >= score_from:
        raise UserError("Vowpal Wabbit is tuned before --score-from, and the log has nothing there")
    return list(Playback(log, MODEL, vectors))


def compare(
    impressions: list[Scored], score_from: float, note: Callable[[str], None]
) -> tuple[Evaluation, Options]:
    """Search VW's settings on the impressions before `score_from`, then run it on them all."""
    earlier = [impression for impression in impressions if impression.visit.time < score_from]

    def evaluate(options: Options, part: list[Scored], start: float) -> Evaluation:
        scored = score_log(Wabbit(**options), part, MINUTE)
        return measure_all(scored, start, (*POLICIES, "vowpal-wabbit"))

    def earn(options: Options) -> float:
        halfway = earlier[len(earlier) // 2].visit.time
        auc = evaluate(options, earlier, halfway).estimate("vowpal-wabbit", "auc").mean
        note(f"{options}: {auc:.4f}")
        return auc

    options = search(WABBIT, earn, rounds=1)
    scored = trees.score_log([*score_log(Wabbit(**options), impressions, MINUTE)], score_from)
    return measure_all(scored, score_from, (*POLICIES, "vowpal-wabbit", "lightgbm")), options
