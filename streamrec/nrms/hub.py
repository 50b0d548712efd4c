"""Finds a sentence encoder's files: in a folder, in the cache, or on the Hugging Face hub."""

from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download

from streamrec.errors import UserError
from streamrec.settings import DEFAULT_ENCODER, MULTILINGUAL_ENCODER

PINNED = {
    DEFAULT_ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
MODULES = "modules.json"

_WANTED = ["*.json", "*.txt", "*.model", "*.codes", "*model.safetensors", "model-*.safetensors"]
_UNWANTED = ["onnx/*", "openvino/*", "coreml/*", MODULES]


def copies_of(name: str, errors: list[Exception], with_modules: bool) -> Iterator[Path]:
    """The folders that may hold an encoder, nearest first. Stop at the first that loads.

    `name` is a folder, a hub name, or `name@revision`. A cached copy needs no network, and is never
    exchanged for a newer one. Each failed download is added to `errors`.
    """
    if Path(name).is_dir():
        yield Path(name)
        return
    if name.startswith((".", "/", "~")):
        raise UserError(f"the encoder folder {name} does not exist")
    repository, _, asked = name.partition("@")
    # A mirror or an older cache may have only `main`. The probe tells whether that is the same.
    revisions = [PINNED[name], "main"] if name in PINNED else [asked or "main"]
    for revision in revisions:
        cached = _cached(repository, revision)
        # A cached copy with no modules.json may be part of an encoder that has one.
        if cached and ((cached / MODULES).is_file() or not with_modules):
            yield cached
        try:
            yield _download(repository, cached.name if cached else revision)
        except Exception as error:  # the hub and its HTTP client each have their own
            errors.append(error)
            if cached:
                yield cached


def _cached(repository: str, revision: str) -> Path | None:
    try:
        return Path(snapshot_download(repository, revision=revision, local_files_only=True))
    except (FileNotFoundError, ValueError):  # the download reports a misshapen name
        return None


def _download(repository: str, revision: str) -> Path:
    folder = snapshot_download(
        repository, revision=revision, allow_patterns=_WANTED, ignore_patterns=_UNWANTED
    )
    # Last, so that a copy which has it has all the rest.
    snapshot_download(repository, revision=Path(folder).name, allow_patterns=[MODULES])
    return Path(folder)
