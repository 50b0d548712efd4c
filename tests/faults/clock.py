"""The `streamrec` command with a wall clock that jumps: SIGUSR1 ahead, and SIGUSR2 back.

Importing this replaces `time.time`.
"""

import signal
import time

JUMP = 20.0

_true_time, _skew = time.time, [0.0]
time.time = lambda: _true_time() + _skew[0]


def main():
    for number, step in ((signal.SIGUSR1, JUMP), (signal.SIGUSR2, -JUMP)):
        signal.signal(number, lambda *_, step=step: _skew.__setitem__(0, _skew[0] + step))

    from streamrec import cli

    cli.main()
