"""Visits over HTTP, each from a new reader, to any replica that is up."""

import json
import random
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

from tests.faults.load import Meter

RATE = 20


def _post(port, path, body):
    with closing(HTTPConnection("127.0.0.1", port, timeout=1)) as connection:
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())


class Callers:
    """`logged` has each slate that came with `"logged": true`, by its visit's id.

    `choices` says of a reader and a tag whether it is muted, where the API confirmed that.
    """

    def __init__(self, fleet, logged, choices, seed):
        self._choices, self._changes = choices, 0
        self.logged, self.answers, self.logs = logged, Meter(), Meter()
        self._fleet, self._name, self._random = fleet, f"{seed}.", random.Random(seed)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        """The meters time the gaps between answers, and between those that were logged."""
        self.answers.sent("next")
        self.logs.sent("next")
        while not self._stop.wait(1 / RATE):
            if replicas := self._fleet.running("api"):
                with suppress(OSError, HTTPException):
                    self._call(self._random.choice(replicas).api_port)
                    if self._random.random() < 0.2:
                        self._choose(self._random.choice(replicas).api_port)
            self.answers.update()
            self.logs.update()

    def _choose(self, port):
        """Mutes a tag, or ends a mute. One that is applied twice or out of turn would come back."""
        self._changes += 1
        reader = f"chooser-{self._name}{self._changes // 50}"
        muted = [tag for (who, tag), holds in self._choices.items() if who == reader and holds]
        ending = bool(muted) and self._random.random() < 0.4
        tag = self._random.choice(muted) if ending else f"t{self._changes}"
        self._choices.pop((reader, tag), None)
        change = {"remove" if ending else "add": {"mute": {"tags": [tag]}}}
        if "mute" in _post(port, f"/v1/readers/{reader}/preferences", change):
            self._choices[reader, tag] = not ending

    def _call(self, port):
        name = f"web-{self._name}{time.monotonic_ns()}"
        answer = _post(port, "/v1/slates", {"visit_id": name, "user_id": name, "count": 3})
        if "slates" in answer:
            self.answers.seen("next")
            self.answers.sent("next")
        if answer.get("logged"):
            self.logs.seen("next")
            self.logs.sent("next")
            self.logged[name] = [item["article_id"] for item in answer["slates"][0]["items"]]
