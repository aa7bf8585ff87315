"""The options under which an open file is checked."""

import os
from contextlib import suppress
from typing import Any

from coopdsl.compiler.outputs import get_stem
from coopdsl.diagnostics import CompileAbort, DiagnosticError
from coopdsl.diagnostics.source_files import read_source
from coopdsl.project.manifest import Manifest, Settings, find_manifest
from coopdsl.project.variants import VariantExpander

_UNLISTED_KERNEL_SETTINGS = {"source": [], "exclude": [], "output": "unused", "start": 0}


def find_compile_options(path: str) -> dict[str, Any]:
    """Return the options of the first variant of `path` in the nearest coopc.toml. Raise DiagnosticError if invalid.

    A file that is not a kernel's source uses the first kernel that mentions it, otherwise the top-level keys.
    """
    manifest_path = find_manifest(os.path.dirname(path))
    if manifest_path is None:
        return {}
    manifest = Manifest(manifest_path)
    kernel_sources: list[tuple[Settings, str]] = []
    for kernel in manifest.kernels:
        for pattern in kernel["source"]:
            with suppress(DiagnosticError):  # a missing or unsaved source must not invalidate the others
                kernel_sources += [(kernel, source) for source in manifest.find_sources(kernel | {"source": [pattern]})]
            if os.path.realpath(manifest.resolve_path(pattern)) == os.path.realpath(path):
                kernel_sources.append((kernel, path))
    exact_matches = [pair for pair in kernel_sources if os.path.realpath(pair[1]) == os.path.realpath(path)]
    includers = (pair for pair in kernel_sources if _contains_text(pair[1], get_stem(path)))
    kernel, source = (
        exact_matches[0]
        if exact_matches
        else next(includers, (manifest.shared_settings | _UNLISTED_KERNEL_SETTINGS, path))
    )
    sources = [kernel_source for other, kernel_source in kernel_sources if other is kernel]
    variant = next(VariantExpander(manifest, kernel, sources).iter_variants(source), None)
    return variant.compile_options | {"entry": None} if variant else {}  # an editor checks every entry point


def _contains_text(path: str, text: str) -> bool:
    with suppress(CompileAbort):
        return text in read_source(path).text
    return False
