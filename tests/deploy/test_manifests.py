"""The manifests as files. test_manifests_run.py starts what they describe."""

import copy
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import ValidationError, validate
from prometheus_client import generate_latest

from streamrec.cli import build_command
from streamrec.service import metrics  # noqa: F401  (declares them)
from streamrec.settings import DEFAULT_ENCODER
from tests.support import manifests
from tests.support.manifests import ROLES, ROOT, of_kind, output, workloads
from tests.support.tools import need


@pytest.fixture(scope="module")
def objects():
    return manifests.kustomize()


@pytest.fixture(scope="module")
def services():
    return manifests.compose("--profile", "simulate")


def load(path):
    return yaml.safe_load((ROOT / path).read_text())


def selected(objects, labels):
    return {
        name
        for name, workload in workloads(objects).items()
        if labels.items() <= workload["spec"]["template"]["metadata"]["labels"].items()
    }


def test_image_is_not_root_and_holds_the_default_encoder():
    image = manifests.image()
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", image.user)  # by number, or the kubelet cannot tell
    assert image.environment["STREAMREC_ENCODER"] == DEFAULT_ENCODER


def test_everything_that_the_dockerfile_copies_exists_and_is_not_ignored():
    allowed = set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M))
    lines = re.findall(r"^COPY (?!--from)(.+)", (ROOT / "Dockerfile").read_text(), re.M)
    assert {name for line in lines for name in line.split()[:-1]} == allowed
    assert all((ROOT / name).exists() for name in allowed)


def test_every_variable_is_a_setting(objects, services):
    """A misspelt one would be ignored in silence."""
    names = set(re.findall(r"STREAMREC_\w+", repr([objects, services, manifests.image()])))
    assert len(names) > 10
    assert names <= {option.envvar for option in build_command().commands["run"].params}


def test_compose_publishes_on_loopback_only_and_simulates_only_on_request(services):
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert ports.keys() == {"kafka", "articles", "api", "prometheus", "grafana"}
    assert {port["host_ip"] for each in ports.values() for port in each} == {"127.0.0.1"}
    assert services.keys() - manifests.compose().keys() == {"simulate"}


def test_compose_tells_the_hosts_producers_the_published_port():
    kafka = manifests.compose(KAFKA_PORT="29092")["kafka"]
    [port], settings = kafka["ports"], kafka["environment"]
    assert port["published"] == "29092"
    assert f"HOST://:{port['target']}" in settings["KAFKA_LISTENERS"].split(",")
    assert "HOST://127.0.0.1:29092" in settings["KAFKA_ADVERTISED_LISTENERS"].split(",")


def test_compose_mounts_only_files_that_exist(services):
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    sources = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert sources
    assert [source for source in sources if not source.exists()] == []


def test_composes_prometheus_loads_the_alerts_and_looks_up_every_role(services):
    checked = output(need("promtool"), "check", "config", "monitoring/prometheus.yml")
    assert re.search(r"alerts.yml\s+SUCCESS: [1-9]", checked)
    [job] = load("monitoring/prometheus.yml")["scrape_configs"]
    [lookup] = job["dns_sd_configs"]
    assert (job["job_name"], set(lookup["names"])) == ("streamrec", set(ROLES))
    ports = {services[role]["environment"]["STREAMREC_METRICS_PORT"] for role in ROLES}
    assert ports == {str(lookup["port"])}


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_kubernetes_objects_fit_the_strict_schemas(objects, version):
    assert workloads(objects).keys() == set(ROLES)
    assert {validate(each, version, strict=True) for each in objects} == {version}


def test_the_retraining_job_can_be_switched_on_and_logs_in_as_the_backup_does(tmp_path):
    listing = shutil.copytree(ROOT / "k8s", tmp_path / "k8s") / "kustomization.yaml"
    listing.write_text(listing.read_text().replace("# - retrain.yaml", "- retrain.yaml"))
    jobs = of_kind(manifests.kustomize(listing.parent), "CronJob")
    assert validate(jobs["retrain"], "1.37", strict=True) == "1.37"
    backup, retrain = (
        jobs[name]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        for name in ("backup", "retrain")
    )
    [theirs], [ours] = backup["containers"], retrain["containers"]
    assert retrain["securityContext"] == backup["securityContext"]
    assert all(ours[name] == theirs[name] for name in ("image", "envFrom", "securityContext"))
    assert "/etc/streamrec/kafka" in [mount["mountPath"] for mount in ours["volumeMounts"]]
    _, command, *flags = ours["command"]
    assert build_command().commands[command].make_context(command, flags).params["out"]


@pytest.mark.parametrize("mistake", [{"readynessProbe": {}}, {"args": "run"}])
def test_validation_refuses_a_misspelt_field_and_a_wrong_type(objects, mistake):
    ranker = copy.deepcopy(workloads(objects)["ranker"])
    ranker["spec"]["template"]["spec"]["containers"][0].update(mistake)
    with pytest.raises(ValidationError):
        validate(ranker, "1.37", strict=True)


@pytest.mark.parametrize("role", ROLES)
def test_pod_is_restricted_and_a_restore_cannot_get_it_killed(objects, role):
    pod = workloads(objects)[role]["spec"]["template"]["spec"]
    [container], context = pod["containers"], pod["securityContext"]
    assert pod["enableServiceLinks"] is False
    assert context["runAsNonRoot"] and context["seccompProfile"] == {"type": "RuntimeDefault"}
    assert f"{context['runAsUser']}:{context['runAsGroup']}" == manifests.image().user
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    killers = {container[probe]["httpGet"]["path"] for probe in ("startupProbe", "livenessProbe")}
    assert killers == {"/healthz"}
    budget = of_kind(objects, "PodDisruptionBudget")[role]
    assert selected(objects, budget["spec"]["selector"]["matchLabels"]) == {role}


def test_autoscaler_follows_a_real_metric_and_stays_within_the_partitions(objects):
    [settings] = of_kind(objects, "ConfigMap").values()
    scaler = of_kind(objects, "HorizontalPodAutoscaler")["ranker"]["spec"]
    assert scaler["maxReplicas"] <= int(settings["data"]["STREAMREC_PARTITIONS"])
    assert "replicas" not in workloads(objects)[scaler["scaleTargetRef"]["name"]]["spec"]
    name = scaler["metrics"][0]["external"]["metric"]["name"]
    assert f"# TYPE {name} gauge" in generate_latest().decode()
    [rule] = load("k8s/monitoring/adapter-values.yaml")["rules"]["external"]
    assert rule["seriesQuery"].startswith(name + "{")


def test_both_ways_of_scraping_name_the_job_streamrec(objects, tmp_path):
    config = load("k8s/monitoring/prometheus.yml")
    [job] = config["scrape_configs"]
    assert job["job_name"] == "streamrec"
    [discovery] = job.pop("kubernetes_sd_configs")  # Debian builds Prometheus without it
    assert selected(objects, dict([discovery["selectors"][0]["label"].split("=")])) == set(ROLES)
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    output(need("promtool"), "check", "config", tmp_path / "prometheus.yml")

    monitor = load("k8s/monitoring/podmonitor.yaml")["spec"]
    assert selected(objects, monitor["selector"]["matchLabels"]) == set(ROLES)
    for workload in workloads(objects).values():
        pod = workload["spec"]["template"]
        assert pod["metadata"]["labels"][monitor["jobLabel"]] == "streamrec"
        ports = [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
        assert monitor["podMetricsEndpoints"][0]["port"] in ports


def test_operators_rules_are_the_alerts_file(tmp_path):
    rule = yaml.safe_load(output(ROOT / "k8s/monitoring/rules.sh", cwd=tmp_path))
    assert (rule["kind"], rule["spec"]) == ("PrometheusRule", load("monitoring/alerts.yml"))


def test_overlay_in_the_docs_builds_and_reaches_every_role(tmp_path):
    page = (ROOT / "docs/operations.md").read_text()
    [overlay] = re.findall(r"```yaml\n(# site/.+?)```", page, re.S)
    base = os.path.relpath(ROOT.resolve() / "k8s", tmp_path.resolve())
    (tmp_path / "kustomization.yaml").write_text(overlay.replace("../k8s", base))
    objects = manifests.kustomize(tmp_path)
    [(name, settings)] = of_kind(objects, "ConfigMap").items()
    assert settings["data"]["STREAMREC_BOOTSTRAP_SERVERS"].startswith("kafka-1")
    for workload in workloads(objects).values():
        [container] = workload["spec"]["template"]["spec"]["containers"]
        assert container["envFrom"] == [{"configMapRef": {"name": name}}]
        assert container["image"] == "registry.example.org/news/streamrec:1"
