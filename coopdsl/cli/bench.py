"""`coopc bench`, and the options that `coopc tune` shares with it."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from coopdsl.api.kernel import Kernel
from coopdsl.cli import common, inputs
from coopdsl.cli.formulas import evaluate_formula
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import escape_unprintable
from coopdsl.runtime.backend import DriverStatistics
from coopdsl.runtime.launch import open_backend_device
from coopdsl.target.options import OptionError, Options
from coopdsl.tuning.timing import KernelTimer, format_duration

_MAX_DISPATCHES = 50_000


def add_timing_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE")
    inputs.add_input_options(parser)
    add("--on", choices=("vulkan", "opencl"), default="vulkan", help="default: vulkan")
    add("--repeat", type=int, default=15, metavar="N", help="number of timed dispatches (default: 15)")
    add("--warmup", type=int, default=2, metavar="N", help="number of untimed dispatches first (default: 2)")
    add("--flops", metavar="FORMULA", help="operations per dispatch, such as 2*M*N*K, to report FLOP/s")
    add("--json", action="store_true", help="print the result as JSON")


def create_timer(parser: ArgumentParser, args: Namespace) -> KernelTimer:
    if not (1 <= args.repeat <= _MAX_DISPATCHES and 0 <= args.warmup <= _MAX_DISPATCHES):
        parser.error(f"--repeat must be in [1, {_MAX_DISPATCHES}] and --warmup in [0, {_MAX_DISPATCHES}]")
    return KernelTimer(args.on, args.gpu, args.repeat, args.warmup)


def evaluate_flops(kernel: Kernel, args: Namespace) -> float | None:
    if args.flops is None:
        return None
    flop_count = evaluate_formula(args.flops, inputs.collect_formula_variables(kernel, args))
    if not (isinstance(flop_count, int | float) and 0 < flop_count < 1e30):
        raise OptionError(f"--flops must be one number above 0; `{args.flops}` evaluates to {flop_count}")
    return flop_count


def format_flop_rate(flop_count: float | None, seconds: float) -> str:
    if not (flop_count and seconds):
        return ""
    scale, prefix = (1e12, "T") if flop_count >= 1e12 * seconds else (1e9, "G")
    return f"{flop_count / seconds / scale:.4g} {prefix}FLOP/s"


def format_statistic_name(field: str) -> str:
    return field.replace("_", " ")


def serialise_statistics(statistics: DriverStatistics | None) -> dict[str, Any]:
    """Return the entries to add to a JSON result."""
    return {"statistics": {**statistics.summary, "raw": statistics.raw}} if statistics else {}


def main(arguments: list[str]) -> int:
    parser = common.create_parser("coopc bench", "Time a kernel on a device, using device timestamps.")
    add_timing_options(parser)
    common.add_compile_options(parser)
    args = inputs.parse_arguments(parser, arguments)
    return inputs.run_command(parser, args, partial(_run_benchmark, timer=create_timer(parser, args)))


def _run_benchmark(args: Namespace, options: Options, timer: KernelTimer) -> int:
    device = open_backend_device(timer.backend, timer.device)
    kernel = Kernel(Compilation(common.resolve_source(args.file), options))
    common.print_diagnostics(kernel.diagnostics, args.diagnostics)
    arguments, groups = inputs.read_inputs(kernel, args)
    flop_count = evaluate_flops(kernel, args)
    timer.check_bounds(kernel, arguments, groups)
    measurement = timer.measure_kernel(kernel, arguments, groups)
    times, seconds, statistics = measurement.times, measurement.seconds, measurement.statistics
    if args.json:
        result = {"device": device.name, "groups": groups, "seconds": seconds, "times": times, "flops": flop_count}
        print(json.dumps(result | serialise_statistics(statistics)))
        return 0
    print(escape_unprintable(f"{kernel.source.name} on {device.name}, {' x '.join(map(str, groups))} groups"))
    print(
        ", ".join(
            filter(None, [f"median of {len(times)}: {format_duration(seconds)}", format_flop_rate(flop_count, seconds)])
        )
    )
    print(f"fastest {format_duration(min(times))}, slowest {format_duration(max(times))}")
    if statistics and statistics.summary:
        print(", ".join(f"{format_statistic_name(field)} {value}" for field, value in statistics.summary.items()))
    return 0
