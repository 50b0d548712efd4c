import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A package may import those on earlier lines, and those that share its line.
LAYERS = [
    ("__init__", "settings", "errors", "times", "arrays", "simd", "hashes", "tables"),
    ("events", "intervals"),
    ("kafka",),
    ("client",),
    ("state",),
    ("catalog",),
    ("readers",),
    ("datasets",),
    ("feeds",),
    ("nrms",),
    ("bandit",),
    ("ranking",),
    ("evaluation",),
    ("simulator",),
    ("web",),
    ("service",),
    ("backup", "mail"),
    ("local",),
    ("cli", "__main__"),
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}


def imports(source, package):
    """The full name of everything that the source imports, also inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def backward_imports(root):
    for path in sorted(root.glob("streamrec/**/*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        assert parts[1] in LAYER_OF, f"give {parts[1]} a place in LAYERS"
        for name in imports(path.read_text(), ".".join(parts[:-1])):
            top, package, *_ = *name.split("."), ""
            if top == "streamrec" and LAYER_OF.get(package, 0) > LAYER_OF[parts[1]]:
                yield f"{'.'.join(parts)} imports {name}"


def test_imports_point_one_way():
    assert list(backward_imports(ROOT)) == []


def test_a_backward_import_is_found_however_it_is_written(tmp_path):
    folder = tmp_path / "streamrec" / "state"
    folder.mkdir(parents=True)
    (folder / "a.py").write_text(
        "import streamrec.cli, streamrec.events\n"
        "from streamrec import errors, web\n"
        "def later():\n"
        "    from ..bandit import features\n"
    )
    found = [line.removeprefix("streamrec.state.a imports ") for line in backward_imports(tmp_path)]
    assert found == ["streamrec.cli", "streamrec.web", "streamrec.bandit.features"]


def test_the_client_loads_neither_numpy_nor_torch():
    code = "import sys; from streamrec.client import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "confluent_kafka" in loaded and not {"numpy", "torch"} & set(loaded)
