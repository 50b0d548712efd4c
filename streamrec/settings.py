"""Every setting of the service, declared once. The flags and variables are made from these."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamrec.errors import UserError

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
USUAL_LIFE = 48 * HOUR  # of an article
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
UNSUITED = (
    "Many headlines do not look English, and the encoder reads only English, so it ranks them "
    "poorly. Start the service with --encoder multilingual"
)


def _setting(default: Any, help: str, **rules: Any) -> Any:
    """`rules` may hold `low`, `high`, `choices`, `duration`, and `repeated` with a metavar."""
    return field(default=default, metadata={"help": help, **rules})


def _duration(default: float, help: str, low: float = 0.001) -> Any:
    return _setting(default, help, duration=True, low=low)


def _secret(default: Any, help: str, **rules: Any) -> Any:
    """A setting that `repr` leaves out."""
    return field(default=default, repr=False, metadata={"help": help, **rules})


@dataclass(frozen=True, kw_only=True)
class Security:
    """How to connect to a secured cluster. `security.properties` reads and checks these."""

    security_protocol: str | None = _setting(
        None, "PLAINTEXT (the default), SSL, SASL_PLAINTEXT or SASL_SSL."
    )
    sasl_mechanism: str | None = _setting(
        None, "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER."
    )
    sasl_username: str | None = _setting(None, "The SASL user.")
    sasl_password: str | None = _secret(
        None, "Its password. `ps` shows flags, so prefer STREAMREC_SASL_PASSWORD or a file."
    )
    sasl_password_file: Path | None = _setting(None, "A file that holds the password.")
    oauth_token_url: str | None = _setting(None, "An OIDC token endpoint, to log in with OAuth.")
    oauth_client_id: str | None = _setting(None, "The OAuth client's id.")
    oauth_client_secret: str | None = _secret(
        None, "Its secret. Prefer STREAMREC_OAUTH_CLIENT_SECRET or a file."
    )
    oauth_client_secret_file: Path | None = _setting(None, "A file that holds the secret.")
    oauth_scope: str | None = _setting(None, "The scopes to ask for, with spaces between.")
    oauth_ca_file: Path | None = _setting(None, "PEM authorities to trust for the token endpoint.")
    msk_region: str | None = _setting(None, "Log in to Amazon MSK in this region, with IAM.")
    ssl_ca_file: Path | None = _setting(None, "PEM authorities to trust. Default: the system's.")
    ssl_cert_file: Path | None = _setting(None, "A PEM client certificate, for mutual TLS.")
    ssl_key_file: Path | None = _setting(None, "That certificate's PEM key.")
    ssl_key_password: str | None = _secret(
        None, "The key's password. Prefer STREAMREC_SSL_KEY_PASSWORD or a file."
    )
    ssl_key_password_file: Path | None = _setting(None, "A file that holds the key's password.")
    kafka_config: Path | None = _setting(None, "A file of librdkafka name=value lines.")
    kafka_property: Sequence[str] = _secret(
        (),
        "A librdkafka property. Repeat it; its variable holds one to a line.",
        repeated="NAME=VALUE",
    )

    @classmethod
    def from_environment(cls) -> "Security":
        """What the STREAMREC_* variables say, as a command would read them."""
        given: dict[str, Any] = {}
        for setting in fields(Security):
            if text := os.environ.get("STREAMREC_" + setting.name.upper()):
                if setting.metadata.get("repeated"):
                    given[setting.name] = tuple(text.split("\n"))
                else:
                    given[setting.name] = Path(text) if setting.type == Path | None else text
        return Security(**given)

    def unsecured(self) -> Self:
        """A copy with no TLS, SASL or librdkafka settings, for a broker of our own."""
        return replace(self, **{f.name: f.default for f in fields(Security)})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Connection(Security):
    """Where a deployment's topics are."""

    bootstrap_servers: str = _setting("", "Kafka brokers, as host:port,host:port.")
    topic_prefix: str = _setting("", "Goes before every topic, group and transactional id.")
    article_published_topic: str = _setting("article-published", "Another name for this topic.")
    page_visit_topic: str = _setting("page-visit", "Another name for this topic.")
    click_topic: str = _setting("click", "Another name for this topic.")
    impression_topic: str = _setting("impression", "Another name for this topic.")
    conversion_topic: str = _setting("conversion", "Another name for this topic.")
    recommendations_topic: str = _setting("recommendations", "Another name for this topic.")
    dead_letter_topic: str = _setting("dead-letter", "Another name for this topic.")
    skip_record: Sequence[str] = _setting(
        (),
        "A stray record of an internal topic to pass over. Repeat it for more.",
        repeated="TOPIC:PARTITION:OFFSET",
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            rules, value = setting.metadata, getattr(self, setting.name)
            flag = "--" + setting.name.replace("_", "-")
            if "choices" in rules and value not in rules["choices"]:
                raise UserError(f"{flag} is one of {', '.join(rules['choices'])}, not {value!r}")
            if "low" in rules and not rules["low"] <= value <= rules.get("high", math.inf):
                most = f" and at most {rules['high']}" if "high" in rules else ""
                raise UserError(f"{flag} must be at least {rules['low']}{most}, not {value}")
        if "@" in self.bootstrap_servers:  # messages name the brokers, and must name no password
            raise UserError("--bootstrap-servers takes host:port; a user goes in --sasl-username")
        for place in self.skip_record:
            if not re.fullmatch(r"[\w.-]+:\d+:\d+", place, re.ASCII):
                raise UserError(f"--skip-record takes TOPIC:PARTITION:OFFSET, not {place!r}")
        for name in map(self.topic, self.renames):
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name):
                raise UserError(
                    f"{name!r} cannot name a topic: --topic-prefix and the --*-topic flags take "
                    "letters, digits, '.', '_' and '-'"
                )

    @cached_property
    def renames(self) -> dict[str, str]:
        """Each public topic's name before the prefix, by its default name."""
        flags = [setting.name for setting in fields(self) if setting.name.endswith("_topic")]
        return {flag[: -len("_topic")].replace("_", "-"): getattr(self, flag) for flag in flags}

    def topic(self, name: str) -> str:
        """The full name of a public or internal topic."""
        return self.topic_prefix + self.renames.get(name, name)


@dataclass(frozen=True)
class Settings(Connection):
    """How the service behaves. Give every role of a deployment the same ones."""

    model: Path | None = _setting(None, "A folder written by `train`. Default: untrained NRMS.")
    encoder: str = _setting(
        DEFAULT_ENCODER, "`multilingual`, or a sentence encoder's hub name or folder."
    )
    timezone: str = _setting("UTC", "The zone of times that come with no offset.")

    sources: Path | None = _setting(None, "A TOML file that maps your own topics to events.")
    schema_registry: str | None = _setting(None, "A Schema Registry's address.")
    schema_registry_username: str | None = _setting(None, "The registry's user or API key.")
    schema_registry_password: str | None = _secret(
        None, "Its password. Prefer STREAMREC_SCHEMA_REGISTRY_PASSWORD or a file."
    )
    schema_registry_password_file: Path | None = _setting(None, "A file that holds the password.")
    schema_registry_ca_file: Path | None = _setting(None, "PEM authorities to trust for it.")

    bandit: str = _setting("hybrid", "Which LinUCB ranks.", choices=("hybrid", "disjoint"))
    alpha: float = _setting(0.3, "The weight of LinUCB's uncertainty bonus.", low=0, high=100)
    explore: float = _setting(0.02, "The share of slots filled at random.", low=0, high=1)
    holdout: float = _setting(
        0.0, "The share of readers served by --holdout-policy.", low=0, high=1
    )
    holdout_policy: str = _setting(
        "most-read",
        "What serves the holdout: the most read, or the best click rates.",
        choices=("most-read", "popular"),
    )
    learn_from: str = _setting(
        "recommendations", "What counts as shown.", choices=("recommendations", "impressions")
    )
    reward: str = _setting(
        "clicks",
        "What the bandit seeks: clicks, or clicks weighed by their reading time.",
        choices=("clicks", "attention"),
    )
    max_showings: int = _setting(
        10,
        "Unclicked showings before an article is a reader's last resort. 0: off.",
        low=0,
        high=15,
    )
    max_per_section: int = _setting(0, "Slots of one slate for one section. 0: any.", low=0)
    variety: float = _setting(
        0.2, "How far a slot is marked down for each one like it above. 0: off.", low=0, high=1
    )

    max_article_age: float = _duration(
        0.0, "How long an article lives, unless it says. 0: 48h, or longer to fill a slot.", 0
    )
    max_visit_age: float = _duration(MINUTE, "A visit's deadline, unless it says.")
    attribution_window: float = _duration(30 * MINUTE, "How long a slate can earn clicks.")
    conversion_window: float = _duration(DAY, "How long a click can earn a conversion.")

    pool_size: int = _setting(5000, "The newest live articles that a visit chooses from.", low=0)
    article_retention: float = _duration(30 * DAY, "How long a dead article stays in the catalog.")
    max_articles: int = _setting(200_000, "Articles in the catalog, and in the bandit.", low=1)
    reader_retention: float = _duration(30 * DAY, "How long an idle reader is remembered.")
    max_readers: int = _setting(1_000_000, "Readers kept for each partition.", low=1)
    max_open_slates: int = _setting(250_000, "Open slates kept for each partition.", low=1)
    max_early_events: int = _setting(
        20_000, "Visits that early clicks may wait for, for each partition.", low=1
    )
    reader_cap: int = _setting(500, "Slates an hour with which one reader may teach.", low=1)

    partitions: int = _setting(6, "Partitions of new topics: the most rankers at once.", low=1)
    replication_factor: int = _setting(0, "Copies of new topics. 0: suit the cluster.", low=0)
    instance: str | None = _setting(None, "A name that is this process's alone, across restarts.")
    session_timeout: float = _duration(6.0, "How long a silent worker keeps its partitions.", 1)
    commit_interval: float = _duration(0.025, "The least time between two transactions.", 0)
    learn_interval: float = _duration(0.25, "How often the learner publishes.")
    threads: int = _setting(1, "Threads for encoding titles. Other roles use one.", low=1)

    page_port: int = _setting(0, "The articles role's live page. 0: none.", low=0, high=65535)
    page_host: str = _setting("127.0.0.1", "The address to serve the live page on.")

    api_port: int = _setting(0, "The api role's port. 0: no such role.", low=0, high=65535)
    api_host: str = _setting("127.0.0.1", "The address to serve the API on.")
    api_key: str | None = _secret(None, "Your servers' key. Prefer STREAMREC_API_KEY or a file.")
    api_key_file: Path | None = _setting(None, "A file that holds that key.")
    editor_key: str | None = _secret(
        None, "The editors' key, for the console. Prefer STREAMREC_EDITOR_KEY or a file."
    )
    editor_key_file: Path | None = _setting(None, "A file that holds that key.")
    editor_header: str | None = _setting(
        None, "A header in which your sign-in proxy, which adds that key, names the editor."
    )
    allow_origin: Sequence[str] = _setting(
        (), "A site whose pages may call the API with no key. Repeat it.", repeated="ORIGIN"
    )
    site: Sequence[str] = _setting(
        (),
        "As --allow-origin, for pages that are always this site. Repeat it.",
        repeated="NAME=ORIGIN",
    )
    api_rate_limit: float = _setting(
        20.0, "Calls a second from one address with no key. 0: any.", low=0
    )
    trusted_proxy: Sequence[str] = _setting(
        (),
        "A proxy whose X-Forwarded-For is believed. Repeat it. Default: any private address.",
        repeated="ADDRESS[/BITS]",
    )
    api_log_timeout: float = _duration(0.5, "How long a slate waits for Kafka to confirm it.")
    api_max_staleness: float = _duration(
        30 * MINUTE, "How long the API serves with no word from the articles role. 0: for ever.", 0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        time_zone(self.timezone)

    @property
    def article_life(self) -> float:
        return self.max_article_age or USUAL_LIFE


def time_zone(name: str) -> ZoneInfo:
    """The zone that --timezone names."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(f"--timezone {name!r} is not a zone name such as Europe/Oslo") from None
