"""The service on a real broker with TLS, SCRAM, OAuth, client certificates and ACLs."""

import gc
import logging
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from streamrec.client import Client, ClientError
from streamrec.errors import UserError
from streamrec.kafka import clients, oauth
from streamrec.kafka.topics import consumed_by
from streamrec.service import lag, provisioning
from streamrec.service.deployment import Deployment
from streamrec.service.runner import ROLES, Service
from streamrec.settings import Security, Settings
from tests.support import forks
from tests.support.commands import result
from tests.support.feeds import item, rss
from tests.support.publisher import eventually
from tests.support.secured import KEY_PASSWORD, PASSWORD, SecuredKafka, make_certificates
from tests.support.tokens import CLIENT_SECRET, SCOPE, TokenServer


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = make_certificates(tmp_path_factory.mktemp("certificates"))
    (folder / "password").write_text(PASSWORD + "\n")
    return folder


@pytest.fixture(scope="module")
def tokens(files):
    with TokenServer(files) as server:
        yield server


@pytest.fixture(scope="module")
def broker(kafka_installed, files, tokens, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KAFKA_OPTS", tokens.java_option, prepend=" ")
        with SecuredKafka(tmp_path_factory.mktemp("secured"), files, tokens) as cluster:
            yield cluster


@pytest.fixture
def oidc(broker, files, tokens, scram):
    return replace(
        scram.unsecured(),
        bootstrap_servers=broker.servers("OAUTH"),
        security_protocol="SASL_SSL",
        ssl_ca_file=files / "ca.pem",
        oauth_token_url=tokens.url,
        oauth_client_id="streamrec",
        oauth_client_secret=CLIENT_SECRET,
        oauth_scope=SCOPE,
        oauth_ca_file=files / "ca.pem",
    )


@pytest.fixture
def scram(broker, files, prefix):
    """The service's own user, who has no ACLs yet."""
    return Settings(
        broker.servers("SCRAM"),
        prefix,
        partitions=2,
        instance="one",
        security_protocol="SASL_SSL",
        sasl_mechanism="SCRAM-SHA-512",
        sasl_username="streamrec",
        sasl_password_file=files / "password",
        ssl_ca_file=files / "ca.pem",
    )


def flags(settings):
    names = "bootstrap_servers topic_prefix security_protocol sasl_mechanism sasl_username"
    names += " sasl_password_file ssl_ca_file"
    pairs = [(name.replace("_", "-"), getattr(settings, name)) for name in names.split()]
    return [f"--{name}={value}" for name, value in pairs if value]


def provision(broker, settings, without=lambda grant: False, create=True):
    """As an administrator would: create the topics, and grant what the printed lines say."""
    arguments = [*flags(replace(settings, sasl_username="admin")), "--partitions=2"]
    printed = result("topics", *arguments, *["--create"] * create)
    grants = [grant for line in printed["commands"]["acls"] for grant in grants_of(line)]
    broker.grant([grant for grant in grants if not without(grant)])


def grants_of(line):
    words = shlex.split(line)

    def values(flag):
        return [words[place + 1] for place, word in enumerate(words) if word == "--" + flag]

    return [
        (*values("allow-principal"), resource, name, *values("resource-pattern-type"), operation)
        for resource in ("topic", "group", "transactional-id")
        for name in values(resource)
        for operation in values("operation")
    ]


def ready(service):
    eventually(lambda: service.ready or service.failure)
    assert not service.failure


def test_every_role_works_over_scram_with_only_the_listed_acls(broker, scram, caplog, capfd):
    for library in (None, "streamrec", "faust", "mode", "aiokafka"):
        caplog.set_level(logging.DEBUG, library)
    provision(broker, scram)
    site = replace(scram, sasl_username="site")
    with (
        Service(scram) as service,
        Client(site.bootstrap_servers, site.topic_prefix, security=site) as client,
    ):
        ready(service)
        client.publish("a1", "Ferry strike ends")
        slate = eventually(lambda: (found := client.recommend("ann", timeout=60)).items and found)
        client.impression(slate.visit_id, ["a1"], "ann")
        client.click("a1", "ann", slate.visit_id)
        deployment = Deployment(scram)
        eventually(lambda: deployment.state()[1].shared.clicks == 1)
        assert deployment.catalog().entries["a1"].title == "Ferry strike ends"
        talkative = replace(scram, kafka_property=["debug=all"])
        for role, inputs in ((role, consumed_by(role)) for role in ROLES):
            assert lag.LagReader(talkative, role).backlog(talkative.topic(inputs[0])) is not None
        assert deployment.erase(["ann"], 60)
        assert deployment.queued_erasures() == set()
    gc.collect()  # or those clients would go on logging through other tests
    printed = capfd.readouterr().err
    assert "SCRAM-SHA-512" in printed  # librdkafka's debug log is there,
    assert "Authenticated as streamrec" in caplog.text  # and so is that of Faust's client
    assert PASSWORD not in printed + caplog.text
    assert "authorization failed" not in (printed + caplog.text).lower()


def test_a_feed_needs_the_services_acls_and_write_on_the_articles(broker, scram, tmp_path):
    provision(broker, scram)
    broker.grant(
        [("User:streamrec", "topic", scram.topic("article-published"), "literal", "Write")]
    )
    (feed := tmp_path / "feed.xml").write_text(rss(item(1, "Rain")))
    assert [result("feed", feed, *flags(scram))["published"] for _ in range(2)] == [1, 0]
    with pytest.raises(UserError, match=r"ACL|lacks"):
        result("feed", feed, *flags(replace(scram, sasl_username="site")))


# librdkafka renews a token at 80% of its life, by a one-second timer, and logs in again at 90%.
TOKEN_SECONDS = 15


@pytest.fixture
def msk(oidc, tokens, monkeypatch):
    """Only Amazon can check a real signature, so here the signer gives the token server's."""
    signer = pytest.importorskip("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")

    def sign(region, credentials):
        expires = int(time.time()) + tokens.lifetime
        return tokens.issue("admin"), expires * 1000

    monkeypatch.setattr(signer, "generate_auth_token_from_credentials_provider", sign)
    monkeypatch.setattr(oauth, "_SIGN_EVERY", 0.1)
    tls = {"security_protocol": "SASL_SSL", "ssl_ca_file": oidc.ssl_ca_file}
    prefix = oidc.topic_prefix + "msk-"
    yield replace(oidc.unsecured(), topic_prefix=prefix, msk_region="eu-west-1", **tls)
    oauth.msk_signer.cache_clear()


@contextmanager
def running(settings, roles):
    with Service(settings, roles) as service:
        ready(service)
        yield


def client_of(settings):
    return Client(settings.bootstrap_servers, settings.topic_prefix, security=settings)


def test_every_role_and_the_client_outlive_their_tokens(
    broker, scram, oidc, msk, tokens, monkeypatch, caplog, capfd
):
    caplog.set_level(logging.INFO, "numba")  # compiling takes minutes with its debug log on
    for library in (None, "streamrec", "faust", "mode", "aiokafka"):
        caplog.set_level(logging.DEBUG, library)
    monkeypatch.setattr(tokens, "lifetime", TOKEN_SECONDS)
    provision(broker, scram)
    with (
        running(oidc, ROLES),
        running(msk, ["articles"]),
        client_of(replace(oidc, oauth_client_id="site")) as client,
        client_of(msk) as msk_client,
    ):
        client.connect()
        before, end = len(caplog.records), time.monotonic() + TOKEN_SECONDS + 1
        while time.monotonic() < end:
            client.publish("early", "Ferry strike ends")
            time.sleep(0.5)
        # Without renewal the broker would have cut off Faust's connections by now.
        logged = [one for one in caplog.records[before:] if one.name.startswith("aiokafka")]
        assert [one.getMessage() for one in logged if one.levelno >= logging.WARNING] == []
        assert "Authenticated via OAUTHBEARER" in [one.getMessage() for one in logged]

        client.publish("late", "Rates hold")
        msk_client.publish("late", "Rates hold")
        eventually(lambda: "late" in Deployment(msk).catalog().entries)
        ask = partial(client.recommend, "ann", exclude=["early"], timeout=60)
        slate = eventually(lambda: (found := ask()).items and found)
        client.click("late", "ann", slate.visit_id)
        eventually(lambda: Deployment(oidc).state()[1].shared.clicks == 1)
    talkative = replace(oidc, kafka_property=["debug=all"])
    assert clients.cluster(talkative, clients.admin(talkative)).brokers
    gc.collect()
    printed = capfd.readouterr().err + caplog.text
    assert "OIDC" in printed  # librdkafka's debug log is there too
    assert [secret for secret in (CLIENT_SECRET, *tokens.issued) if secret in printed] == []


def test_the_token_server_may_have_one_of_the_systems_authorities(oidc, files, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "ca.pem"))
    settings = replace(oidc, oauth_ca_file=None)
    assert clients.cluster(settings, clients.admin(settings)).brokers


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"oauth_client_secret": "not-it"}, "gave no token to client 'streamrec'.*invalid_client"),
        ({"oauth_scope": None}, "gave no token .*invalid_scope"),
        ({"oauth_ca_file": None}, "certificate of https://.* is not trusted.*--oauth-ca-file"),
    ],
)
def test_a_refusal_by_the_token_server_is_named_and_not_retried(oidc, change, cause):
    settings = replace(oidc, **change)
    with pytest.raises(UserError, match=cause), Service(settings, ["intake"]) as service:
        assert service.stop.wait(60)


def test_a_token_server_that_is_down_is_named_and_worth_waiting_for(oidc):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/token"
        settings = replace(oidc, oauth_token_url=url)
        with pytest.raises(clients.Unreachable, match=f"or get a token from {url} .*connect"):
            clients.cluster(settings, clients.admin(settings), 1)


def test_a_client_certificate_reaches_both_kinds_of_client(broker, files, scram):
    provision(broker, scram)
    mutual = replace(
        scram.unsecured(),
        bootstrap_servers=broker.servers("MUTUAL"),
        security_protocol="SSL",
        ssl_ca_file=files / "ca.pem",
        ssl_cert_file=files / "client.pem",
        ssl_key_file=files / "client.key",
        ssl_key_password=KEY_PASSWORD,
    )
    with (
        Service(mutual, ["articles"]) as service,
        Client(broker.bootstrap_servers, scram.topic_prefix) as client,
    ):
        ready(service)
        client.publish("a1", "Ferry strike ends")
        eventually(lambda: "a1" in Deployment(mutual).catalog().entries)


def test_a_wrong_password_stops_the_service_in_one_line(scram):
    arguments = ["run", "--role=intake", *flags(replace(scram, sasl_password_file=None))]
    done = subprocess.run(
        [sys.executable, "-m", "streamrec", *arguments],
        env={**os.environ, "STREAMREC_SASL_PASSWORD": "not-the-password"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 2
    assert re.fullmatch(r"error: Kafka at \S+ refused the password of 'streamrec'.*\n", done.stderr)
    assert "not-the-password" not in done.stdout + done.stderr


NO_SASL = dict.fromkeys(("sasl_mechanism", "sasl_username", "sasl_password_file"))
NOTHING = {**NO_SASL, "security_protocol": None, "ssl_ca_file": None}


@pytest.mark.parametrize(
    ("listener", "change", "cause"),
    [
        ("SCRAM", {"ssl_ca_file": "other-ca.pem"}, "certificate of .* is not trusted"),
        ("SCRAM", {"sasl_mechanism": "PLAIN"}, "does not offer .* PLAIN, only SCRAM-SHA-512$"),
        ("SCRAM", NOTHING, "speaks SASL_SSL, but --security-protocol is PLAINTEXT"),
        ("SCRAM", {**NO_SASL, "security_protocol": "SSL"}, "speaks SASL_SSL, but .* is SSL"),
        ("MUTUAL", {**NO_SASL, "security_protocol": "SSL"}, "wants a client certificate"),
        (None, {}, "speaks PLAINTEXT, but --security-protocol is SASL_SSL"),
    ],
)
def test_a_refusal_is_named_and_not_retried(
    broker, files, scram, monkeypatch, listener, change, cause
):
    monkeypatch.chdir(files)
    servers = broker.servers(listener) if listener else broker.bootstrap_servers
    settings = replace(scram, bootstrap_servers=servers, **change)
    with pytest.raises(UserError, match=cause), Service(settings, ["intake"]) as service:
        assert service.stop.wait(60)


def test_the_client_names_a_wrong_password_and_a_missing_acl(scram):
    wrong = replace(scram, sasl_password_file=None, sasl_password=f"{PASSWORD} ")
    for security, cause in (
        (wrong, "refused the password of 'streamrec'.*spaces or quotes"),
        (Security(), "speaks SASL_SSL"),
        (scram, f"no ACL for topic {scram.topic('click')}"),
    ):
        with (
            Client(
                scram.bootstrap_servers, scram.topic_prefix, security=security, connect_timeout=60
            ) as client,
            pytest.raises(ClientError, match=cause),
        ):
            client.click("a1", "ann")


def test_a_user_who_may_not_create_topics_is_told_what_to_do(broker, scram):
    with pytest.raises(UserError, match=f"lacks Describe on topic {scram.topic('catalog')}"):
        provisioning.find(scram)
    provision(broker, scram, create=False)
    with pytest.raises(UserError, match="may not create it; run `streamrec topics --create`"):
        provisioning.ensure(scram)
    assert {topic["state"] for topic in result("topics", *flags(scram))["topics"]} == {"missing"}


@pytest.mark.parametrize(
    ("resource", "name", "operation"),
    [
        ("topic", "click", "Read"),
        ("topic", "recommendations", "Write"),
        ("topic", "catalog", "DescribeConfigs"),
        ("group", "articles", "Read"),
        ("group", "encoder-", "Read"),
        ("transactional-id", "intake-", "Write"),
    ],
)
def test_a_missing_acl_stops_the_service_and_is_named(broker, scram, resource, name, operation):
    name = scram.topic_prefix + name
    provision(broker, scram, lambda g: (g[1], g[2], g[4]) == (resource, name, operation))
    cause = f"lacks .* on {resource.replace('-', ' ')} {name}"
    with pytest.raises(UserError, match=cause), Service(scram, ["intake"]) as service:
        assert service.stop.wait(60)


def test_a_group_that_may_only_be_described_is_named_too(broker, scram):
    group = scram.topic_prefix + "ranker"
    provision(broker, scram, lambda grant: grant[1:3] == ("group", group))
    broker.grant([(f"User:{scram.sasl_username}", "group", group, "literal", "Describe")])
    done = forks.run(["run", "--role=intake", *flags(scram)], timeout=60)
    assert done.returncode == 2 and f"lacks Read on group {group}" in done.stderr


def test_the_docs_list_the_acls_that_are_printed():
    page = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
    documented = {
        (f"User:{user}", resource, name, pattern, operation)
        for user, resource, names, pattern, operations in re.findall(
            r"^\| (\w+) \| ([\w-]+) \| (.+) \| (literal|prefixed) \| (.+) \|$", page, re.MULTILINE
        )
        for name in re.findall(r"`(.+?)`", names)
        for operation in operations.split(", ")
    }
    lines = result("topics")["commands"]["acls"]
    assert documented == {grant for line in lines for grant in grants_of(line)}
