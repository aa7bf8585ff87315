"""Compiles variants in parallel. Each worker process compiles many, since start-up dominates a compile."""

import gc
import os
import signal
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple
lazy from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
lazy from multiprocessing import get_context, parent_process
lazy from threading import Thread

from coopdsl.compiler.compilation import Compilation
from coopdsl.compiler.compiled_module import CompiledModule
from coopdsl.compiler.outputs import render_output, write_outputs
from coopdsl.diagnostics import CompileError, Diagnostic, create_file_span, format_count
from coopdsl.diagnostics.internal_errors import convert_to_diagnostics
from coopdsl.project.build_cache import Digests, compute_digest
from coopdsl.project.tuning_checks import check_tuning_is_used
from coopdsl.project.variants import Variant

_MAX_CHUNK_SIZE = 4


class BuildResult(NamedTuple):
    """A variant that failed has no digests."""

    diagnostics: list[Diagnostic]
    input_digests: Digests = {}
    output_digests: Sequence[str] = ()


def count_available_cores() -> int:
    return os.process_cpu_count() or 1


def build_variants(variants: Sequence[Variant], jobs: int) -> Generator[BuildResult]:
    """Yield the results in the order of `variants`. Closing the generator cancels those that have not started."""
    gc.freeze()  # the collector then skips the compiler's objects, so forked workers keep sharing their pages
    jobs = min(jobs, len(variants))
    if jobs <= 1:
        yield from map(_build_variant, variants)
        return
    pool = ProcessPoolExecutor(jobs, get_context("fork" if sys.platform == "linux" else None), _initialise_worker)
    try:
        yield from pool.map(_build_variant, variants, chunksize=min(1 + len(variants) // (8 * jobs), _MAX_CHUNK_SIZE))
    except BrokenExecutor:
        help_text = "if memory ran out, try fewer processes with `-j`"
        raise CompileError([Diagnostic("limit", "a worker process was killed", help=help_text)]) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _initialise_worker() -> None:
    """Make the worker ignore SIGINT, so that it finishes its file, and exit when the parent process dies."""

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=exit_with_parent, daemon=True).start()


def _build_variant(variant: Variant) -> BuildResult:
    gc.collect()
    try:
        compilation = Compilation(variant.source, variant.build_options())
        kernel = CompiledModule(compilation)
        files = compilation.program.files
        for path, tuning in variant.tunings.items():
            check_tuning_is_used(path, tuning, kernel, map(files.open_source, kernel.dependencies))
        contents = {
            path: render_output(kernel, form, path, variant.symbol_name) for path, form in variant.outputs.items()
        }
        with suppress(OSError):  # `write_outputs` reports the error
            os.makedirs(os.path.dirname(variant.name), exist_ok=True)
        write_outputs(contents, kernel.dependencies)
    except Exception as error:  # an error in one variant must not stop the others
        return BuildResult(convert_to_diagnostics(error, create_file_span(variant.source)))
    # Hash the text that was compiled, since the file may have changed on disk.
    inputs: Digests = dict.fromkeys(files.missing_paths)
    inputs.update((path, compute_digest(files.open_source(path).text)) for path in kernel.dependencies)
    return BuildResult(kernel.diagnostics, inputs, [compute_digest(content) for content in contents.values()])


def deduplicate_diagnostics(diagnostics: Iterable[tuple[Variant, Diagnostic]]) -> list[Diagnostic]:
    """Each diagnostic once, with a note of the variants that have it."""
    groups: dict[str, tuple[Diagnostic, list[str]]] = {}
    for variant, diagnostic in diagnostics:
        groups.setdefault(str(diagnostic), (diagnostic, []))[1].append(variant.name)
    for diagnostic, (first, *others) in groups.values():
        diagnostic.notes.append(
            f"in {first}" + (f" and {format_count(len(others), 'other variant')}" if others else "")
        )
    return [diagnostic for diagnostic, _ in groups.values()]
