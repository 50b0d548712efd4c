"""The long fault run: a phase on one broker, then one on three. Prints Markdown tables."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from streamrec.local.broker import LocalKafka
from streamrec.settings import Settings
from tests.faults import report
from tests.faults.injector import EVERY_FAULT
from tests.faults.trial import FULL_FLEET, trial

_ROUNDS = "how often to inject every kind of fault, on one broker and on three"


def say(line):
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def run_phase(options, folder, brokers, rounds, visits):
    say(f"starting {brokers} broker(s) and the service in {folder}")
    module = "tests.faults.no_transactions" if options.no_transactions else "streamrec"
    with LocalKafka(folder / "kafka", nodes=brokers) as cluster:
        place = cluster.bootstrap_servers, "faults-", folder
        with trial(*place, FULL_FLEET, options.session_timeout, cluster, module) as running:
            started = time.monotonic()
            with running.under_load(f"{options.seed}-{brokers}", options.rate, say) as injector:
                for number in range(rounds):
                    injector.round(EVERY_FAULT)
                    if number == 0:
                        injector.restore_from_compacted()
                while injector.load.visits < visits:
                    injector.check()
                    time.sleep(0.1)
            seconds = time.monotonic() - started
            say(f"auditing {injector.load.visits:,} visits")
            audit = running.audit()
            committed, written = (
                sum(1 for _ in running.logs.read("recommendations", isolation=isolation))
                for isolation in ("read_committed", "read_uncommitted")
            )
    for problem in audit.problems:
        say(f"FAILED {problem}")
    aborted = written - committed
    return report.Phase(brokers, seconds, injector.faults, injector.compacted, aborted, audit)


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--rounds", type=int, nargs=2, default=(3, 2), metavar=("ONE", "THREE"), help=_ROUNDS)
    add("--visits", type=int, default=200_000, help="the least number, over both phases")
    add("--rate", type=int, default=350, help="visits a second")
    add("--session-timeout", type=float, default=Settings.session_timeout, help="in seconds")
    add("--no-transactions", action="store_true", help="run at least once; the audit should fail")
    options = parser.parse_args()
    if min(options.rounds) < 0 or not any(options.rounds) or options.rate < 1:
        parser.error("a run needs at least one round, and a rate of at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, phases = Path(tempfile.mkdtemp(prefix="streamrec-faults-")), []
    for brokers, rounds in zip((1, 3), options.rounds, strict=True):
        if rounds:
            visits = options.visits * rounds / sum(options.rounds)
            phases.append(run_phase(options, folder / str(brokers), brokers, rounds, visits))
    print(
        f"Seed {options.seed}, {options.rate} visits a second, "
        f"`--session-timeout {options.session_timeout:g}`.",
        report.totals(phases),
        report.recovery(phases),
        sep="\n\n",
    )
    if any(phase.audit.problems for phase in phases):
        sys.exit(f"The audit failed. The logs and Kafka's data are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
