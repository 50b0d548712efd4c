"""Notices when a deployment's processes differ in a setting that they must share.

Each ranker tells the learner its settings, and the learner publishes them with the bandit. They
differ during a rollout too, so this only warns.
"""

import logging
import math
import secrets
from collections.abc import Iterable, Mapping

from streamrec.service import metrics
from streamrec.settings import Settings
from streamrec.state.outcomes import Running

log = logging.getLogger(__name__)

_SHARED = (
    *("bandit", "alpha", "explore", "holdout", "holdout_policy", "learn_from", "reward"),
    *("max_showings", "max_per_section", "variety", "attribution_window", "pool_size"),
    "max_article_age",
)
_TELL_EVERY, _CHECK_EVERY, _WARN_EVERY = 10.0, 1.0, 60.0


def differences(processes: Iterable[Mapping[str, str]]) -> list[str]:
    """
    >>> differences([{"--alpha": "1", "--reward": "clicks"}, {"--alpha": "2"}, {"--alpha": "1"}])
    ['--alpha is 1 and 2']
    """
    values: dict[str, set[str]] = {}
    for settings in processes:
        for flag, value in settings.items():
            values.setdefault(flag, set()).add(value)
    return [f"{flag} is {' and '.join(sorted(v))}" for flag, v in values.items() if len(v) > 1]


class Agreement:
    """One process's side."""

    def __init__(self, settings: Settings) -> None:
        values = {"--" + name.replace("_", "-"): getattr(settings, name) for name in _SHARED}
        self._own = {flag: v if isinstance(v, str) else f"{v:g}" for flag, v in values.items()}
        self.name = settings.instance or secrets.token_hex(4)
        self._told_at = self._checked_at = self._quiet_until = -math.inf
        for labels in self._own.items():
            metrics.SETTING.labels(*labels).set(1)

    def tell(self, now: float) -> list[Running]:
        """What a ranker adds to its outcomes."""
        if abs(now - self._told_at) < _TELL_EVERY:
            return []
        self._told_at = now
        return [Running(self.name, now, self._own)]

    def check(self, rankers: Mapping[str, Running], now: float) -> None:
        if abs(now - self._checked_at) < _CHECK_EVERY or now < self._quiet_until:
            return
        self._checked_at = now
        others = [each.settings for name, each in rankers.items() if name != self.name]
        if found := differences([self._own, *others]):
            self._quiet_until = now + _WARN_EVERY
            log.warning("processes disagree: %s. Outside a rollout, mend that", "; ".join(found))
