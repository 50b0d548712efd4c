"""`make package-check`: the committed code, installed as users install it, runs the demo.

Once from a wheel built through the sdist and once from a git URL, each in a new virtual
environment and from a folder outside the checkout.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
import urllib.error
import urllib.request
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.ports import free_port

ROOT = Path(__file__).resolve().parents[2]
BIG = 20_000_000  # bytes installed
PAGE_FILES = (".html", ".css", ".js", ".svg")
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "STREAMREC_", "NUMBA_"))
}
_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, env=ENVIRONMENT, text=True).strip()


def require(holds, complaint):
    if not holds:
        sys.exit(f"error: {complaint}")


def needed(requirements, extras=(), found=None):
    """The installed libraries that these requirements bring, directly or not."""
    found = {} if found is None else found
    for wanted in map(Requirement, requirements):
        applies = any(
            not wanted.marker or wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)
        )
        if applies and (key := (wanted.name, frozenset(wanted.extras))) not in found:
            found[key] = distribution(wanted.name)
            needed(found[key].requires or [], wanted.extras, found)
    return found.values()


def lend(folder):
    """Link the package's big dependencies into `folder`, and leave the small ones to pip.

    Nothing else is lent, so a dependency that the package does not declare is missed.
    """
    site = Path(sysconfig.get_path("purelib"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    libraries = [
        (
            sum(file.size or 0 for file in library.files),
            {file.parts[0] for file in library.files} - {"..", "__pycache__"},
        )
        for library in needed(project["dependencies"])
    ]
    big = set().union(*(names for size, names in libraries if size > BIG))
    folder.mkdir()
    for name in set().union(*(names for _, names in libraries if names & big)):
        (folder / name).symlink_to(site / name)


def install(requirement, folder, lent):
    """The new environment's bin folder, and where the package is in it."""
    folder.mkdir()
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    python = folder / "venv/bin/python"
    site = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])", cwd=folder))
    if lent:
        (site / "lent.pth").write_text(f"{lent}\n")
    run(
        python, "-m", "pip", "install", "-q", "--disable-pip-version-check", requirement, cwd=folder
    )
    return python.parent, site / "streamrec"


def check_files(package, source):
    """Everything committed in the package is installed, such as the widget and the schemas."""
    committed = run("git", "ls-files", cwd=source / "streamrec").splitlines()
    missing = [name for name in committed if not (package / name).is_file()]
    require(not missing, f"the installed package lacks {', '.join(missing)}")


def check_page(address, package):
    """The live page is the console, read-only: each file comes back as it is in `package`."""
    assets = [path for path in (package / "web/console").iterdir() if path.suffix in PAGE_FILES]
    require(any(path.name == "index.html" for path in assets), "the live page has no index.html")
    for path in assets:
        url = address + ("" if path.name == "index.html" else path.name)
        try:
            served = _open(url, timeout=30).read()
        except urllib.error.HTTPError as error:
            sys.exit(f"error: {url}: {error}")
        committed = path.read_bytes().replace(b"<body>", b"<body data-read-only>")
        require(served == committed, f"{url} is not the committed {path.name}")
    return len(assets)


def await_page(address, demo):
    deadline = time.monotonic() + 600  # the first demo may download Kafka and the encoder
    while demo.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            return _open(address, timeout=30).close()
        time.sleep(0.2)
    sys.exit("error: the demo never served its live page")


def check_demo(programs, package, source, folder):
    port = free_port()
    address = f"http://127.0.0.1:{port}/"
    command = [programs / "streamrec", "demo", "--duration=10", "--json", f"--page-port={port}"]
    require(not any(package.rglob("*.nbi")), "the package ships compiled kernels")
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE) as demo:
        try:
            await_page(address, demo)
            served = check_page(address, source / "streamrec")
            output, _ = demo.communicate(timeout=600)
        finally:
            demo.terminate()
    require(demo.returncode == 0, f"the demo exited with {demo.returncode}")
    result = json.loads(output)
    require(result["recommendations"] and result["clicks"], f"the demo served nobody: {result}")
    # numba caches beside the code that it compiled, which shows which copy ran.
    require(any(package.rglob("*.nbi")), f"the code that ran was not the copy in {package}")
    return f"{result['recommendations']:,} recommendations, {served} page files served"


def main():
    parser = argparse.ArgumentParser(prog="make package-check", description=__doc__)
    parser.add_argument("--clean", action="store_true", help="borrow nothing: several GB each")
    clean = parser.parse_args().clean
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        commit = run("git", "rev-parse", "HEAD", cwd=ROOT)
        print(f"Checking commit {commit[:7]}, without uncommitted changes", flush=True)
        run("git", "clone", "-q", "--no-checkout", ROOT, "source", cwd=work)
        run("git", "switch", "-q", "--detach", commit, cwd=work / "source")
        run(sys.executable, "-m", "build", "-q", "--outdir", "dist", "source", cwd=work)
        [wheel] = work.glob("dist/*.whl")
        if lent := None if clean else work / "lent":
            lend(lent)
        for kind, requirement in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}@{commit}")):
            programs, package = install(requirement, work / kind, lent)
            check_files(package, work / "source")
            print(
                f"{kind}: {check_demo(programs, package, work / 'source', work / kind)}", flush=True
            )


if __name__ == "__main__":
    main()
