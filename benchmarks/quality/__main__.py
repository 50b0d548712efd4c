"""`python -m benchmarks.quality [loop|tune|logs]`. Tables go to standard output, as Markdown."""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality import logs
from benchmarks.quality.loop import SCENARIOS, START, Run, run
from benchmarks.quality.peers import PEERS, Options, save_tuned, search, tuned
from streamrec.errors import UserError
from streamrec.evaluation.metrics import METRICS
from streamrec.simulator.newsroom import Newsroom
from streamrec.times import parse_time

TUNING_SEED = 0
SEEDS = [1, 2, 3, 4, 5]
note = partial(print, file=sys.stderr, flush=True)


def play(scenario: str, name: str, seed: int, options: Options) -> Run:
    world = Newsroom(SCENARIOS[scenario].world, seed, START)
    result = run(SCENARIOS[scenario], PEERS[name].policy(world, seed, **options))
    note(f"{scenario} {name} seed {seed} {options}: {result}")
    return result


def tune(scenario: str, name: str) -> None:
    """The context-free policies are cheap to run, so they get a second round."""
    best = search(
        PEERS[name].choices,
        lambda options: play(scenario, name, TUNING_SEED, options).clicks,
        rounds=2 if name in ("epsilon-greedy", "ucb") else 1,
    )
    save_tuned(scenario, name, best)
    print(scenario, name, best)


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for row in [headings, ["---"] * len(headings), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)


def closed_loop(scenario: str, names: list[str], seeds: list[int]) -> None:
    options = tuned()[scenario]
    runs = {
        name: np.array([play(scenario, name, seed, options.get(name, {})) for seed in seeds]).T
        for name in PEERS
        if name in ("oracle", "streamrec", *names)
    }

    def percent(values: np.ndarray, form: str) -> str:
        return f"{values.mean():{form}} ({values.min():{form}} to {values.max():{form}})"

    def seconds(values: np.ndarray) -> str:
        spread = f"{np.median(values):.0f} ({values.min():.0f} to {values.max():.0f})"
        return spread.replace("inf", "never") if np.isfinite(values).any() else "never"

    rows = [
        [
            name,
            percent(clicks / runs["oracle"][0], ".1%"),
            "" if name == "streamrec" else percent(runs["streamrec"][0] / clicks - 1, "+.1%"),
            seconds(to_top),
        ]
        for name, (clicks, to_top) in runs.items()
    ]
    print(f"\n{scenario}: {SCENARIOS[scenario].world.visits_per_second:g} visits a second\n")
    print_table(["Policy", "Share of the best", "streamrec's lead", "Seconds to the top"], rows)


def real_log(folder: Path, score_from: float) -> None:
    evaluation, options = logs.compare(logs.play(folder, score_from), score_from, note)
    rows = [[policy, *map(str, row.values())] for policy, row in evaluation.table().items()]
    print_table(["Policy", *METRICS.values()], rows)
    lead = evaluation.estimate("streamrec", "auc", minus="vowpal-wabbit")
    print(f"\nstreamrec's AUC minus Vowpal Wabbit's: {lead}, with {options}")
    print(f"Minus LightGBM's: {evaluation.estimate('streamrec', 'auc', minus='lightgbm')}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality")
    commands = parser.add_subparsers(dest="command", required=True)
    loop = commands.add_parser("loop", help="Run the closed loop (the default).")
    loop.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    searching = commands.add_parser("tune", help="Search the peers' settings; rewrite tuned.json.")
    for command in (loop, searching):
        command.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
        command.add_argument("--policies", nargs="+", choices=PEERS, default=list(PEERS))
    real = commands.add_parser("logs", help="Compare with two learners on a real log.")
    real.add_argument("folder", type=Path)
    real.add_argument("--score-from", type=parse_time, required=True)
    arguments = parser.parse_args(sys.argv[1:] or ["loop"])

    if arguments.command == "logs":
        real_log(arguments.folder, arguments.score_from)
        return
    for scenario in arguments.scenarios:
        if arguments.command == "loop":
            closed_loop(scenario, arguments.policies, arguments.seeds)
        else:
            for name in arguments.policies:
                if PEERS[name].choices:
                    tune(scenario, name)


if __name__ == "__main__":
    try:
        with threadpool_limits(1):
            main()
    except UserError as error:
        sys.exit(f"error: {error}")
