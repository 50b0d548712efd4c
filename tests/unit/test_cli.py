import dataclasses
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.metrics import MetricWrapperBase

from streamrec import cli
from streamrec.errors import UserError
from streamrec.events import decoding
from streamrec.kafka.security import properties
from streamrec.service import faust_transport, metrics, probes
from streamrec.settings import Connection, Settings
from streamrec.state.labels import CAUSES
from tests.support.ports import free_port

DOCS = Path(__file__).parents[2] / "docs"
BROKERS = ["--bootstrap-servers", "127.0.0.1:1"]  # refused before any connection is made


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["streamrec", *arguments])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as end:
        cli.main()
    return end.value.code, capsys.readouterr()


def test_help_loads_nothing_heavy():
    code = "import sys, streamrec.cli as c; c.build_command(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "typer" in loaded.split()
    assert not {"torch", "numpy", "numba", "faust", "confluent_kafka"} & set(loaded.split())


def test_a_ranker_does_not_load_torch():
    code = "import sys, streamrec.service.runner; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "--bootstrap-servers"),
        (["run", *BROKERS, "--role", "editor"], "--role"),
        (["run", *BROKERS, "--log-format", "xml"], "--log-format"),
        (["run", *BROKERS, "--holdout", "5"], "--holdout must be at least 0 and at most 1"),
        (["run", *BROKERS, "--alpha", "nan"], "--alpha"),
        (["run", *BROKERS, "--attribution-window", "soon"], "not a duration"),
        (["run", *BROKERS, "--timezone", "Mars/Olympus"], "--timezone"),
        (["run", *BROKERS, "--learn-from", "clicks"], "--learn-from is one of"),
        (["run", *BROKERS, "--topic-prefix", "my news/"], "--topic-prefix"),
        (["run", *BROKERS, "--click-topic", "page-visit"], "same name"),
        (["run", *BROKERS, "--model", "no-such-folder"], "not a model folder"),
        (["inspect", *BROKERS, "--kafka-config", "no-such-file"], "no-such-file"),
        (["pin", "a", *BROKERS, "--slot", "0", "--for", "1h"], "--slot"),
        (["pin", "a", *BROKERS, "--slot", "1", "--for", "0"], "--for"),
        (["erase", "", *BROKERS], "1 to 256"),
        (["run", *BROKERS, "--alpha", "1", "--alpha=2"], "--alpha is given with several values"),
        (["erase", *BROKERS, "--file", "a", "--file", "b"], "--file is given with several"),
        (["report", *BROKERS, "--placement", "a", "--placement", "b"], "--placement is given"),
        (["publish"], "No such command"),
    ],
)
def test_a_mistake_gives_one_line(monkeypatch, capsys, arguments, cause):
    monkeypatch.setattr("streamrec.cli.run.log_to_stderr", lambda *_: None)
    status, output = run(monkeypatch, capsys, *arguments)
    assert (status, output.out, output.err.count("\n")) == (2, "", 1)
    assert cause in output.err


def test_every_setting_is_a_variable_and_a_flag_wins(monkeypatch, capsys):
    def stop_here(settings, roles):
        raise UserError(f"{settings.topic('click')} {settings.attribution_window} {roles}")

    monkeypatch.setattr("streamrec.service.runner.Service", stop_here)
    monkeypatch.setattr("streamrec.cli.run.log_to_stderr", lambda *_: None)
    for name, value in {
        "TOPIC_PREFIX": "unused-",
        "CLICK_TOPIC": "taps",
        "ATTRIBUTION_WINDOW": "1h30m",
        "ROLE": "Ranker",
    }.items():
        monkeypatch.setenv(f"STREAMREC_{name}", value)
    _, output = run(monkeypatch, capsys, "run", *BROKERS, "--topic-prefix", "news-")
    assert output.err == "error: news-taps 5400.0 ['ranker']\n"


@pytest.mark.parametrize(
    ("flags", "variable"),
    [
        ("--role intake --role ranker --role api", ""),
        ("--role api,ranker --role intake", "learner"),
        ("", "intake, ranker,api"),
    ],
)
def test_every_role_that_is_named_runs(monkeypatch, capsys, flags, variable):
    def stop_here(settings, roles):
        raise UserError(roles)

    monkeypatch.setattr("streamrec.service.runner.Service", stop_here)
    monkeypatch.setattr("streamrec.cli.run.log_to_stderr", lambda *_: None)
    monkeypatch.setenv("STREAMREC_ROLE", variable)
    _, output = run(monkeypatch, capsys, "run", *BROKERS, *BROKERS, "--api-port=1", *flags.split())
    assert output.err == "error: ['intake', 'ranker', 'api']\n"


def test_export_replaces_no_file_unless_it_is_asked_to(monkeypatch, capsys, tmp_path):
    (tmp_path / "news.tsv").write_text("kept")
    status, output = run(monkeypatch, capsys, "export", *BROKERS, "--out", str(tmp_path))
    assert status == 2 and "--overwrite" in output.err
    assert (tmp_path / "news.tsv").read_text() == "kept"


def test_one_properties_file_sets_up_both_kinds_of_client(tmp_path):
    file = tmp_path / "kafka.properties"
    lines = "# Production", "", "Security.Protocol = SASL_SSL", "sasl.mechanism=SCRAM-SHA-512"
    file.write_text("\r\n".join([*lines, "sasl.username=news", "sasl.password=a=b#c"]), "utf-8-sig")
    connection = Connection("127.0.0.1:1", kafka_config=file)
    assert properties(connection)["sasl.password"] == "a=b#c"
    found = faust_transport.credentials(connection)
    assert (found.protocol.value, found.mechanism.value) == ("SASL_SSL", "SCRAM-SHA-512")
    assert (found.username, found.password) == ("news", "a=b#c")
    for authorities in (tmp_path, "probe"):
        file.write_text(f"security.protocol=ssl\nssl.ca.location={authorities}")
        assert faust_transport.credentials(connection).context.check_hostname
    file.write_text("security.protocol=ssl\nssl.keystore.location=client.p12")
    with pytest.raises(UserError, match=r"has no ssl\.keystore\.location"):
        faust_transport.credentials(connection)
    file.write_text("security.protocol SSL")
    with pytest.raises(UserError, match="line 1"):
        properties(connection)


def test_the_routes_tell_health_from_readiness():
    port = free_port()
    state = SimpleNamespace(ready=False, healthy=True, stop=threading.Event())
    state.settings, state.roles = Settings(), []

    def status(path):
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}").status
        except urllib.error.HTTPError as error:
            return error.code

    with probes.serve(state, "127.0.0.1", port):
        assert [*map(status, ["/healthz", "/readyz", "/metrics", "/"])] == [200, 503, 200, 404]
        state.ready, state.healthy = True, False
        assert [*map(status, ["/healthz", "/readyz?verbose"])] == [503, 200]


def test_the_docs_name_every_metric_cause_and_setting():
    page = (DOCS / "monitoring.md").read_text()
    declared = {m._name for m in vars(metrics).values() if isinstance(m, MetricWrapperBase)}
    listed = {name.removesuffix("_total") for name in re.findall(r"\| `(streamrec_\w+)`", page)}
    assert listed == declared
    assert [cause for cause in CAUSES + decoding.CAUSES if f"| `{cause}` |" not in page] == []
    docs = "".join(path.read_text() for path in DOCS.glob("*.md"))
    flags = ["--" + field.name.replace("_", "-") for field in dataclasses.fields(Settings)]
    assert [flag for flag in flags if flag not in docs and not flag.endswith("-topic")] == []
