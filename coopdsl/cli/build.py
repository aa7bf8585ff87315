"""`coopc build`"""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

lazy from rich.progress import MofNCompleteColumn, Progress

from coopdsl.cli import common
from coopdsl.diagnostics import Diagnostic, DiagnosticError, escape_unprintable, format_count
from coopdsl.project.build_cache import BuildCache
from coopdsl.project.builder import BuildResult, build_variants, count_available_cores, deduplicate_diagnostics
from coopdsl.project.manifest import MANIFEST_FILE_NAME, Manifest, find_manifest
from coopdsl.project.variants import Variant, expand_manifest

_EXAMPLE_MANIFEST = f"""\
example {MANIFEST_FILE_NAME}, which builds four modules in build/:
  version = 1

  [[kernel]]
  source = "gemm.slang"
  defines = {{ TILE = [16, 32] }}
  devices = ["nvidia", "amd-rdna3"]"""


def main(arguments: list[str]) -> int:
    parser = common.create_parser(
        "coopc build", f"Compile the variants in {MANIFEST_FILE_NAME} that are out of date.", _EXAMPLE_MANIFEST
    )
    add = parser.add_argument
    add(
        "project",
        nargs="?",
        metavar="PROJECT",
        help=f"the manifest or its directory (default: the nearest {MANIFEST_FILE_NAME})",
    )
    add(
        "-j", "--jobs", type=int, default=count_available_cores(), metavar="N", help="processes (default: one per core)"
    )
    add("--force", action="store_true", help="also compile up-to-date variants")
    add("-n", "--dry-run", action="store_true", help="list the outputs that would be written")
    add("-q", "--quiet", action="store_true", help="print only errors and warnings")
    common.add_diagnostics_option(parser)
    args = parser.parse_args(arguments)
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    path = args.project or find_manifest(os.curdir)
    if path is None:
        parser.error(f"there is no {MANIFEST_FILE_NAME} in this or any parent directory; see `coopc build --help`")
    if path.endswith((".slang", ".coop")):
        parser.error(f"`build` takes a {MANIFEST_FILE_NAME}; to compile one source, write `coopc {path}`")
    try:
        manifest = Manifest(os.path.join(path, MANIFEST_FILE_NAME) if os.path.isdir(path) else path)
        variants = expand_manifest(manifest)
    except DiagnosticError as error:
        common.print_diagnostics(error.diagnostics, args.diagnostics)
        return common.get_exit_status(error.diagnostics)
    cache = BuildCache(manifest)
    stale_variants = [variant for variant in variants if args.force or not cache.is_up_to_date(variant)]
    if args.dry_run:
        sys.stdout.writelines(escape_unprintable(path) + "\n" for variant in stale_variants for path in variant.outputs)
        return 0
    return _build_stale_variants(stale_variants, len(variants) - len(stale_variants), cache, args)


def _build_stale_variants(
    stale_variants: Sequence[Variant], up_to_date_count: int, cache: BuildCache, args: Namespace
) -> int:
    variant_diagnostics: list[tuple[Variant, Diagnostic]] = []
    failure_count = 0
    try:
        with closing(build_variants(stale_variants, args.jobs)) as results:
            for result, variant in zip(
                results if args.quiet else _track_progress(results, stale_variants), stale_variants, strict=True
            ):
                variant_diagnostics += [(variant, diagnostic) for diagnostic in result.diagnostics]
                if result.output_digests:
                    cache.record_build(variant, result.input_digests, result.output_digests)
                else:
                    failure_count += 1
    except DiagnosticError as error:
        common.print_diagnostics(deduplicate_diagnostics(variant_diagnostics) + error.diagnostics, args.diagnostics)
        return 1
    finally:  # record the completed variants of an interrupted build too
        cache.write_file()
    diagnostics = deduplicate_diagnostics(variant_diagnostics)
    common.print_diagnostics(diagnostics, args.diagnostics)
    if not args.quiet:
        print(
            f"{format_count(len(stale_variants) - failure_count, 'variant')} built, {up_to_date_count} up to date"
            + f", {failure_count} failed" * (failure_count > 0)
        )
    return common.get_exit_status(diagnostics)


def _track_progress(results: Iterable[BuildResult], variants: Sequence[Variant]) -> Iterator[BuildResult]:
    """Yield `results`, showing a progress bar on a terminal and one line per variant otherwise."""
    if variants and sys.stdout.isatty():
        # `auto_refresh` starts a thread, which must not be running when the workers are forked.
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), auto_refresh=False, transient=True) as bar:
            yield from bar.track(results, len(variants), description="compiling")
        return
    for index, result in enumerate(results):
        suffix = "" if result.output_digests else " failed"
        print(f"[{index + 1}/{len(variants)}] {escape_unprintable(variants[index].name)}{suffix}", flush=True)
        yield result
