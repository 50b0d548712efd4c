"""Builds the image and runs what is shipped, with no container engine and no cluster.

`make shipped` runs this file, as root on Debian. The image's base is a stand-in from debootstrap.
Kubernetes is a real API server and controller manager with no node, so pods are made and not run.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.deploy import test_manifests_run as as_processes
from tests.deploy.containers import Built, folder
from tests.support import manifests
from tests.support.manifests import ROOT, output
from tests.support.ports import free_port
from tests.support.publisher import eventually
from tests.support.tools import need

pytestmark = pytest.mark.timeout(3600)

# How this machine reaches packages and models. Only the build stage's base is told.
_NETWORK = re.compile(r"PIP_(?!FIND).*|HF_HUB_.*|.*_CA_BUNDLE|SSL_CERT_.*|.*_proxy", re.IGNORECASE)
_NETWORK_FILES = "etc/pip.conf", "etc/ssl/certs/ca-certificates.crt"

secured = as_processes.secured
test_compose_roles = as_processes.test_compose_roles_pass_their_health_checks_and_answer_visits
test_pods = as_processes.test_kubernetes_roles_log_in_pass_their_probes_and_answer_visits


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    store = tmp_path_factory.mktemp("images")
    places = f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs"

    def buildah(*arguments):
        return output(need("buildah"), *places, *arguments).strip()

    base = buildah("from", "scratch")
    root, wanted = buildah("mount", base), "python3,python3-venv,python-is-python3,ca-certificates"
    output(need("debootstrap"), "--variant=minbase", f"--include={wanted}", "bookworm", root)
    buildah("config", f"--env=PATH=/usr/sbin:/sbin:{os.defpath}", base)
    buildah("commit", base, "base")
    for name in _NETWORK_FILES:
        if Path("/", name).exists():
            shutil.copy(Path("/", name), Path(root, name))
    variables = [f"--env={k}={v}" for k, v in os.environ.items() if _NETWORK.fullmatch(k)]
    buildah("config", *variables, base)
    buildah("commit", base, "build-base")
    arguments = {"BASE": "localhost/base", "BUILD_BASE": "localhost/build-base"}
    arguments |= {"TORCH_INDEX": os.environ["TORCH_INDEX"]}
    given = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    buildah("build", "--isolation=chroot", "--tag=streamrec", *given, ROOT)
    config = json.loads(buildah("inspect", "--type=image", "streamrec"))["OCIv1"]["config"]
    environment = dict(pair.split("=", 1) for pair in config["Env"])
    image = manifests.Image(environment, config["Entrypoint"], config["User"], config["WorkingDir"])
    yield Built(image, buildah("mount", buildah("from", "streamrec")))
    shutil.rmtree(store)


def test_the_demo_runs_from_the_image_offline_as_its_own_user(runtime, tmp_path):
    def run(*command):
        mounts = {"/tmp": folder(tmp_path / "tmp")}
        options = runtime.options(command, runtime.image.environment, mounts, offline=True)
        return output(*options["args"])

    assert run("id", "-u").strip() == "10001"
    result = json.loads(run(*runtime.image.entrypoint, "demo", "--duration=20s", "--json"))
    print(result)
    assert result["visits"] > 100 and result["clicks"] > 0


@pytest.fixture
def kubectl(tmp_path):
    client, peer, secure = free_port(), free_port(), free_port()
    etcd, server, token = f"http://127.0.0.1:{client}", f"127.0.0.1:{secure}", secrets.token_hex()
    key, tokens, config = tmp_path / "accounts.key", tmp_path / "tokens.csv", tmp_path / "config"
    output(need("openssl"), "genrsa", "-out", key, "2048")
    tokens.write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://{server}", "certificate-authority": f"{tmp_path}/apiserver.crt"}
    access = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
    }
    config.write_text(yaml.safe_dump(access | {"current-context": "test"}))
    command = need("kubectl"), f"--kubeconfig={config}", f"--cache-dir={tmp_path}", "-n=streamrec"
    with ExitStack() as stack:

        def start(name, **flags):
            given = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = subprocess.Popen([need(name), *given], stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)

        start(
            "etcd",
            data_dir=tmp_path / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=f"http://127.0.0.1:{peer}",
        )
        start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=secure,
            cert_dir=tmp_path,
            token_auth_file=tokens,
            service_cluster_ip_range="10.96.0.0/24",
            service_account_issuer="streamrec-test",
            service_account_key_file=key,
            service_account_signing_key_file=key,
        )
        run = partial(subprocess.run, capture_output=True, text=True)
        eventually(lambda: run([*command, "get", "--raw=/readyz"]).returncode == 0, 180)
        start("kube-controller-manager", kubeconfig=config, secure_port=0, leader_elect=False)
        yield lambda *arguments, **options: run([*command, *arguments], **options)


def test_a_real_api_server_admits_the_manifests_and_makes_their_pods(kubectl):
    applied = kubectl("apply", "--kustomize", ROOT / "k8s", "--warnings-as-errors")
    assert applied.returncode == 0, applied.stderr
    assert kubectl("create", "job", "--from=cronjob/backup", "tonight").returncode == 0

    def components():
        pods = json.loads(kubectl("get", "pods", "--output=json").stdout)["items"]
        return [pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in pods]

    # The autoscalers bring the rankers and the API to two as well.
    eventually(lambda: sorted(components()) == sorted(["backup", *manifests.ROLES * 2]), 180)
    assert "violates PodSecurity" in kubectl("run", "as-root", "--image=streamrec").stderr
