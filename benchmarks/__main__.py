"""Runs the speed benchmarks and prints their figures. Nothing else should be running."""

import argparse
import multiprocessing
import os
import platform
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed import IN_MEMORY, ON_KAFKA, ON_REQUEST, run
from streamrec.local.broker import LocalKafka

# With a small heap the broker stops for 50 ms about once a second, and every p99 is that pause. Its
# compiler comes back for seconds at a time, so it gets only the CPU that nothing else wants.
_BROKER = (
    "-Xms2g -Xmx2g -Xmn1700m -XX:+AlwaysPreTouch"
    " -XX:TieredStopAtLevel=4 -XX:ThreadPriorityPolicy=1 -XX:CompilerThreadPriority=19"
)


def main() -> None:
    known = [*IN_MEMORY, *ON_KAFKA]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"of {', '.join(known)}; default: all but {', '.join(ON_REQUEST)}"
    parser.add_argument("names", nargs="*", help=choices)
    names = parser.parse_args().names or [name for name in known if name not in ON_REQUEST]
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # for every side alike
    os.environ.setdefault("KAFKA_OPTS", _BROKER)
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with ExitStack() as stack:
        broker: tuple[object, ...] = ()
        for name in names:
            if name in ON_KAFKA and not broker:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                broker = stack.enter_context(LocalKafka(folder)).bootstrap_servers, folder
            # A new process for each, so that none inherits another's heap.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures = pool.submit(run, name, *(broker if name in ON_KAFKA else ())).result()
            print(f"\n{name}")
            for label, value in figures.items():
                print(f"  {label:<48}{value:>12,.{0 if value >= 100 else 2}f}", flush=True)


if __name__ == "__main__":
    main()
