"""Detects a tuning result that is stale, or that conflicts with the project's settings."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

from coopdsl.diagnostics import CompileAbort, CompileError, Diagnostic, create_file_span
from coopdsl.diagnostics.source import Source
from coopdsl.diagnostics.source_files import read_source
from coopdsl.frontend.syntax.lexer import tokenise_source
from coopdsl.target.options import format_macro_value
from coopdsl.tuning.tuning_file import TuningResult, compute_source_digest
lazy from coopdsl.compiler.compilation import Compilation
lazy from coopdsl.compiler.compiled_module import CompiledModule


def find_conflict(tuning: TuningResult, keywords: Mapping[str, Any]) -> tuple[str, str, str] | None:
    """Return a setting that `tuning` would override in `keywords`: its name, the tuned value and the current one."""
    for tuned, current in (
        (tuning.defines, keywords["defines"]),
        (tuning.choices, keywords["choices"]),
        ({"subgroup_size": tuning.subgroup_size}, keywords),
    ):
        for name, value in tuned.items():
            if None not in (value, current.get(name)) and format_macro_value(value) != format_macro_value(
                current[name]
            ):
                return name, format_macro_value(value), format_macro_value(current[name])
    return None


def is_tuned_for(tuning: TuningResult, source_path: str, directories: Iterable[str]) -> bool:
    """Return whether `tuning` was made from the source at `source_path`.

    Version 1 has no digest, so it is compared with the file that its `source` names from any of `directories`.
    """
    if tuning.source_digest:
        return tuning.source_digest == _read_digest(source_path)
    paths = (os.path.join(directory, tuning.source) for directory in directories)
    digests = [_read_digest(path) for path in paths if os.path.isfile(path)]
    return not digests or _read_digest(source_path) in digests


def _read_digest(path: str) -> str:
    try:
        return compute_source_digest(read_source(path))
    except CompileAbort as abort:
        raise CompileError(filter(None, [abort.diagnostic])) from None


def check_tuning_is_used(path: str, tuning: TuningResult, kernel: CompiledModule, sources: Iterable[Source]) -> None:
    """Raise CompileError if `kernel`, compiled from `sources`, has another entry point or ignores a searched macro."""
    if tuning.entry not in (None, kernel.module.entry.name):
        raise _create_stale_error(path, f"it is for the entry point `{tuning.entry}`, not `{kernel.module.entry.name}`")
    words = {token.text for source in sources for token in tokenise_source(source)}
    unused = [name for name in tuning.defines if name not in words]
    # Version 1 also lists macros that only the command's formulas used, so it is stale only if it has no effect.
    if not tuning.source_digest and (tuning.choices or len(unused) < len(tuning.defines)):
        return
    for name in unused:
        if not _affects_module(name, kernel):
            raise _create_stale_error(path, f"`{kernel.source.name}` does not use its macro `{name}`")


def _affects_module(macro_name: str, kernel: CompiledModule) -> bool:
    """A macro whose name is in no source can still be reached through `##` or another define."""
    options = copy(kernel.options)
    options.defines = {name: text for name, text in options.defines.items() if name != macro_name}
    try:
        return CompiledModule(Compilation(kernel.source, options)).spirv != kernel.spirv
    except CompileError:
        return True


def _create_stale_error(path: str, reason: str) -> CompileError:
    message = f"this tuning result is stale: {reason}"
    return CompileError([Diagnostic("bad-project", message, create_file_span(path), help="run `coopc tune` again")])
