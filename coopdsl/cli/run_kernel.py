"""`coopc run`"""

import math
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

lazy from rich.console import Console
lazy from rich.progress import Progress

from coopdsl.api.kernel import Kernel
from coopdsl.cli import common, inputs, results
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import DiagnosticSink, escape_unprintable
from coopdsl.diagnostics.source import Source
from coopdsl.ir import Module
from coopdsl.runtime.arguments.binding import bind_arguments
from coopdsl.runtime.backend import GroupCounts, RunResult
from coopdsl.runtime.compare import compare_arguments, is_bitwise_equal, iter_arrays
from coopdsl.runtime.launch import run_reference
from coopdsl.target.options import Options

_PROGRESS_DELAY_SECONDS = 1.0  # a shorter run shows no progress


class LogicalProgram(NamedTuple):
    """A checked program before lowering. The executor needs no SPIR-V, so it runs without `--device`."""

    source: Source
    module: Module
    options: Options
    report: DiagnosticSink


def _create_parser() -> ArgumentParser:
    parser = common.create_parser("coopc run", "Run a kernel, and print or save the arrays that it writes.")
    add = parser.add_argument
    add("file", metavar="FILE")
    inputs.add_input_options(parser)
    add("--on", choices=("reference", "vulkan", "opencl"), help="default: reference, or vulkan with --compare")
    add(
        "-o",
        "--output",
        "--save",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="save the results to a .npz file, or one of them to a .npy file",
    )
    add("--print", action="append", default=[], metavar="NAME", help="print an array in full")
    add("--compare", action="store_true", help="also run the reference, and show where the device differs")
    add("--tolerance", type=float, metavar="T", help="the relative error that --compare accepts (default: by type)")
    add("--no-check-bounds", dest="check_bounds", action="store_false", help="run on a device without bounds checks")
    add("--stats", action="store_true", help="show the executor's counts, or the device's time")
    add("--loop-budget", type=int, metavar="N", help="the iterations after which the executor stops a loop")
    common.add_compile_options(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = _create_parser()
    args = inputs.parse_arguments(parser, arguments)
    args.on = args.on or ("vulkan" if args.compare or args.gpu else "reference")
    if args.on == "reference" and (args.compare or args.gpu):
        parser.error(f"{'--compare' if args.compare else '--gpu'} needs a device: add `--on vulkan` or `--on opencl`")
    if args.on == "reference" and not args.check_bounds:
        parser.error("--no-check-bounds needs `--on vulkan` or `--on opencl`: the reference always checks")
    if args.tolerance is not None and not (args.compare and 0 <= args.tolerance < math.inf):
        parser.error("--tolerance requires --compare, and must be finite and non-negative")
    if args.loop_budget is not None and args.loop_budget < 1:
        parser.error("--loop-budget must be at least 1")
    return inputs.run_command(parser, args, _run_kernel)


def _run_kernel(args: Namespace, options: Options) -> int:
    program = _compile_program(args, options)
    arguments, groups = inputs.read_inputs(program, args)
    arrays, expected = dict(iter_arrays(arguments)), deepcopy(arguments) if args.compare else {}
    with bind_arguments(program.module, arguments) as bound:
        writable = [
            array_slice.name
            for allocation in bound.allocations
            for array_slice in allocation.slices
            if array_slice.writable
        ]
        bound_as_buffer = {
            array_slice.name for slices in bound.buffers.values() for array_slice in slices if array_slice.writable
        }
    # Writes through a pointer can be detected only by comparing the array before and after the run.
    snapshots = {name: arrays[name].copy() for name in writable if name in arrays and name not in bound_as_buffer}
    targets = results.parse_output_files(args.output, arrays, inputs.list_input_files(program.module, args.inputs))
    printed = [results.resolve_array_name(name, arrays) for name in args.print]
    if args.on == "reference":
        result = _run_on_reference(program, arguments, groups, args, None)
    else:
        assert isinstance(program, Kernel)
        run_on_device = partial(program.run, on=args.on, device=args.gpu, fit=False, check_bounds=args.check_bounds)
        stats = None
        if args.compare:
            # The reference runs first, since it diagnoses faults that would crash a driver.
            # A dispatch of zero groups only queries the subgroup size.
            subgroup_size = run_on_device(arguments, 0).subgroup_size
            logical = LogicalProgram(program.source, program.get_logical_module(), options, program.report)
            stats = _run_on_reference(logical, expected, groups, args, subgroup_size).stats
        result = run_on_device(arguments, groups)
        result.stats = stats
    unchanged = {name for name, snapshot in snapshots.items() if is_bitwise_equal(arrays[name], snapshot)}
    outputs = {name: arrays[name] for name in writable if name in arrays and name not in unchanged}
    mismatched = {name for name, array in iter_arrays(expected) if not is_bitwise_equal(array, arrays[name])}
    differences = (
        compare_arguments(arguments, expected, args.tolerance, only=mismatched | outputs.keys()) if args.compare else []
    )
    has_mismatch = any(difference.mismatch_count for difference in differences)
    protected = [path for path, target in targets.items() if has_mismatch and target.members is not None]
    results.save_results({path: target for path, target in targets.items() if path not in protected}, outputs, arrays)
    for name in printed or ([] if targets or args.compare else outputs):
        results.print_array(name, arrays[name], in_full=bool(args.print))
    if args.stats:
        _print_stats(result)
    if not args.compare:
        return 0
    print(
        escape_unprintable(f"{result.device} against the reference:") + " the kernel writes nothing" * (not differences)
    )
    for difference in differences:
        print(difference, *(results.render_error_map(difference) if difference.max_error else ()), sep="\n")
    for path in protected:
        print(escape_unprintable(f"`{path}` is an input, so the results that differ were not saved to it"))
    return int(has_mismatch)


def _compile_program(args: Namespace, options: Options) -> Kernel | LogicalProgram:
    compilation = Compilation(common.resolve_source(args.file), options)
    program: Kernel | LogicalProgram
    if options.device:
        program = Kernel(compilation)
    else:
        module = compilation.run_front_end(needs_entry=True)
        assert module
        program = LogicalProgram(compilation.source, module, options, compilation.report)
    common.print_diagnostics(compilation.get_warnings(), args.diagnostics)
    return program


def _run_on_reference(
    program: Kernel | LogicalProgram,
    arguments: Mapping[str, Any],
    groups: GroupCounts,
    args: Namespace,
    subgroup_size: int | None,
) -> RunResult:
    options = {"stats": args.stats} | ({"loop_budget": args.loop_budget} if args.loop_budget else {})
    with _show_progress() as report:
        if isinstance(program, Kernel):
            return program.run(arguments, groups, progress=report, **options)
        return run_reference(
            program.module, arguments, groups, subgroup_size, progress=report, compiled_with=program.report, **options
        )


@contextmanager
def _show_progress() -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback that shows a progress bar after `_PROGRESS_DELAY_SECONDS`, or None without a terminal."""
    start = time.monotonic()
    bars: list[Any] = []

    def report_progress(completed_count: int, total: int) -> None:
        if not bars and time.monotonic() - start > _PROGRESS_DELAY_SECONDS:
            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
            bars.extend([stack.enter_context(bar), bar.add_task("running", total=total)])
        if bars:
            bars[0].update(bars[1], completed=completed_count)

    with ExitStack() as stack:
        yield report_progress if sys.stderr.isatty() else None


def _print_stats(result: RunResult) -> None:
    if result.seconds is not None:
        print(escape_unprintable(f"{result.seconds * 1e3:.3f} ms on {result.device}"), file=sys.stderr)
    if result.stats is not None:
        common.print_renderable(result.stats, sys.stderr)
