"""Records each output's inputs by content hash, so that a build recompiles only what changed."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b

from coopdsl.diagnostics import CompileAbort
from coopdsl.diagnostics.source_files import read_source
from coopdsl.project.manifest import Manifest
from coopdsl.project.variants import Variant
from coopdsl.support.atomic_write import write_files_atomically
from coopdsl.support.package_data import PACKAGE_DIRECTORY, get_resource_path
from coopdsl.support.version import __version__

CACHE_FILE_NAME = ".coopc-build.json"

type Digests = dict[str, str | None]  # by path; None for a missing file


def compute_digest(content: bytes | str) -> str:
    return blake2b(content if isinstance(content, bytes) else content.encode(), digest_size=16).hexdigest()


def _hash_file(path: str) -> str | None:
    with suppress(OSError), open(path, "rb") as file:
        return compute_digest(file.read())
    return None


def _hash_source(path: str) -> str | None:
    with suppress(CompileAbort):
        return compute_digest(read_source(path).text)
    return "unreadable" if os.path.isfile(path) else None


def _hash_compiler() -> str:
    """Hash the compiler's files, since a checkout changes without a new version number."""
    paths = {
        os.path.join(directory, name)
        for root in (PACKAGE_DIRECTORY, get_resource_path("stdlib"))
        for directory, _, names in os.walk(root)
        for name in names
        if name.endswith((".py", ".slang"))
    }
    return compute_digest(repr([__version__, *map(_hash_file, sorted({get_resource_path("grammar.lark"), *paths}))]))


class BuildCache:
    """Paths are relative to the manifest, so the working directory does not matter. A corrupt cache is ignored."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._path = os.path.join(manifest.output_dir, CACHE_FILE_NAME)
        self._compiler_digest = _hash_compiler()
        self._source_digests: Digests = {}
        self._entries: dict[str, object] = {}
        self._is_dirty = False
        with suppress(OSError, ValueError, RecursionError), open(self._path, "rb") as file:
            match json.load(file):
                case {"compiler": self._compiler_digest, "variants": dict(entries)}:
                    self._entries = entries

    def is_up_to_date(self, variant: Variant) -> bool:
        match self._entries.get(self._make_relative_path(variant.name)):
            case {"settings": settings_digest, "inputs": dict(inputs), "outputs": outputs}:
                if settings_digest == self._hash_build_settings(variant) and all(
                    self._get_source_digest(path) == digest for path, digest in inputs.items()
                ):
                    return bool(outputs == [_hash_file(path) for path in variant.outputs])
        return False

    def record_build(self, variant: Variant, inputs: Digests, outputs: Iterable[str]) -> None:
        self._is_dirty = True
        self._entries[self._make_relative_path(variant.name)] = {
            "settings": self._hash_build_settings(variant),
            "inputs": {self._make_relative_path(path): digest for path, digest in inputs.items()},
            "outputs": list(outputs),
        }

    def write_file(self) -> None:
        if self._is_dirty:
            os.makedirs(self._manifest.output_dir, exist_ok=True)
            write_files_atomically(
                {self._path: json.dumps({"compiler": self._compiler_digest, "variants": self._entries}).encode()}
            )

    def _get_source_digest(self, path: str) -> str | None:
        if path not in self._source_digests:
            self._source_digests[path] = _hash_source(self._manifest.resolve_path(path))
        return self._source_digests[path]

    def _make_relative_path(self, path: str) -> str:
        return os.path.relpath(path, self._manifest.directory or os.curdir)

    def _hash_build_settings(self, variant: Variant) -> str:
        keywords = variant.compile_options | {
            "include_dirs": list(map(self._make_relative_path, variant.compile_options["include_dirs"]))
        }
        tunings = [[tuning.source_digest, tuning.entry] for tuning in variant.tunings.values()]
        settings = [
            self._make_relative_path(variant.source),
            keywords,
            variant.symbol_name,
            tunings,
            *variant.outputs.values(),
        ]
        return compute_digest(json.dumps(settings, sort_keys=True))
