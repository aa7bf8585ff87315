"""`coopc tune`"""

import json
import math
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
lazy from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from coopdsl.api.kernel import Kernel
from coopdsl.cli import bench, common, inputs
from coopdsl.compiler.compilation import Compilation
from coopdsl.compiler.outputs import check_outputs, write_outputs
from coopdsl.diagnostics import escape_unprintable
from coopdsl.ir import types, walk_block
from coopdsl.runtime.compare import has_finite_change, is_bitwise_equal, iter_arrays
from coopdsl.runtime.launch import open_backend_device
from coopdsl.target.options import OptionError, Options
from coopdsl.tuning.evaluator import TrialConfig
from coopdsl.tuning.search import Candidate, TrialResult, TuningSearch, compute_reference_result, get_tunable_choices
from coopdsl.tuning.timing import KernelTimer, format_duration
from coopdsl.tuning.tuning_file import TuningResult, compute_source_digest

_DESCRIPTION = """\
Search a kernel's macros and the compiler's choices for the fastest correct variant.

example:
  coopc tune gemm.slang --try TM=64,128 --try TN=64,128 M=512 N=512 K=512 \\
      A=random:M,K B=random:K,N C=zeros:M,N --groups N/TN,M/TM -o gemm.tuning.json"""


def _create_parser() -> ArgumentParser:
    parser = common.create_parser("coopc tune", _DESCRIPTION)
    bench.add_timing_options(parser)
    add = parser.add_argument_group("the search").add_argument
    add("--try", dest="macros", action="append", default=[], metavar="NAME=A,B,...", help="a macro's values")
    add(
        "--search",
        choices=("macros", "greedy", "all"),
        default="greedy",
        metavar="STRATEGY",
        help="the compiler's choices: none (macros), one at a time (greedy, the default), or every combination (all)",
    )
    add(
        "--reference",
        choices=("executor", "device"),
        default="executor",
        metavar="BACKEND",
        help="the source of the expected result: the executor (default), or the device at -O0, for large inputs",
    )
    add("--tolerance", type=float, metavar="T", help="the relative error that is accepted (default: by type)")
    add("--timeout", type=float, default=120, metavar="S", help="the timeout per candidate, in seconds (default: 120)")
    add("-o", "--output", "--save", metavar="FILE", help="save the fastest variant, for `tuning` in coopc.toml")
    common.add_compile_options(parser)
    return parser


def _parse_macro_values(parser: ArgumentParser, specs: list[str]) -> dict[str, list[str]]:
    macros: dict[str, list[str]] = {}
    for spec in specs:
        name, _, value_list = spec.partition("=")
        values = [value.strip() for value in value_list.split(",")]
        if not (name.isidentifier() and name.isascii() and all(values)):
            parser.error(f"--try takes a macro and its values, as in TM=16,32; not `{spec}`")
        macros[name] = list(dict.fromkeys(macros.get(name, []) + values))
    return macros


def main(arguments: list[str]) -> int:
    parser = _create_parser()
    args = inputs.parse_arguments(parser, arguments)
    args.macros = _parse_macro_values(parser, args.macros)
    if not (0 <= (args.tolerance or 0) < math.inf and 0 < args.timeout <= 1e6):
        parser.error("--tolerance must be finite and non-negative, and --timeout in (0, 1000000]")
    return inputs.run_command(parser, args, partial(_run_tuning, timer=bench.create_timer(parser, args)))


def _run_tuning(args: Namespace, options: Options, timer: KernelTimer) -> int:
    source = Compilation(common.resolve_source(args.file), options).source
    device = open_backend_device(timer.backend, timer.device)
    choices = {} if args.search == "macros" else get_tunable_choices(options)
    search = TuningSearch(source, options, args.macros, choices, lambda kernel: inputs.read_groups(kernel, args))
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("running the reference", total=None)

        def prepare_trials(kernel: Kernel) -> tuple[Kernel, TrialConfig]:
            input_paths = [
                args.file,
                args.device or "",
                *kernel.dependencies,
                *(spec.split("=")[-1] for spec in args.inputs),
            ]
            check_outputs(filter(None, [args.output]), filter(None, input_paths))
            arguments, groups = inputs.read_inputs(kernel, args)
            if args.reference == "device":
                expected = deepcopy(arguments)
                search.compile_unoptimised(kernel).run(
                    expected, groups, timer.backend, device=timer.device, check_bounds=True
                )
            else:
                expected = compute_reference_result(
                    kernel,
                    arguments,
                    groups,
                    lambda completed_count, total: progress.update(task, completed=completed_count, total=total),
                )
            return kernel, TrialConfig(timer, arguments, expected, args.tolerance, args.timeout)

        baseline, (kernel, trials) = search.find_baseline(prepare_trials)
        common.print_diagnostics(kernel.diagnostics, args.diagnostics)
        _check_outputs_change(trials)
        flops = bench.evaluate_flops(kernel, args)
        total = search.count_candidates(args.search == "all")
        for completed_count, candidate in enumerate(search.run_trials(trials, args.search == "all")):
            progress.update(task, description=_format_candidate(candidate), completed=completed_count, total=total)
            if progress.disable and args.diagnostics != "json":
                print(f"[{completed_count + 1}/{total}] {_format_candidate(candidate)}", file=sys.stderr, flush=True)

    for name in search.find_ineffective_macros() if args.diagnostics != "json" else ():
        print(f"coopc: warning: the values of `{name}` make no difference to the kernel", file=sys.stderr)
    ranked = search.rank_trials()
    if args.json:
        print(json.dumps({"device": device.name, "flops": flops, "candidates": list(map(_serialise_trial, ranked))}))
    else:
        reference = f"{_format_candidate(baseline)} on the {args.reference}"
        print(escape_unprintable(f"{source.name} on {device.name}, checked against {reference}"))
        _print_ranking(ranked, flops)
    (defines, best_choices), seconds = ranked[0].candidate, ranked[0].seconds
    if seconds is None:
        print("coopc: error: every candidate was discarded", file=sys.stderr)
        return 1
    if args.output:
        result = TuningResult(
            args.file,
            args.device,
            defines,
            {**options.choices, **best_choices},
            seconds,
            options.subgroup_size,
            source_digest=compute_source_digest(source),
            entry=kernel.module.entry.name,
        )
        # A kernel without matrices needs no device profile, except on OpenCL.
        has_matrices = any(
            isinstance(inst.type, types.CoopMat) for inst in walk_block(kernel.get_logical_module().entry.body)
        )
        if args.device == "auto" or (args.device is None and (has_matrices or timer.backend == "opencl")):
            result = result._replace(device="auto", profile=device.profile.data)
        write_outputs({args.output: result.encode_json()})
    return 0


def _check_outputs_change(trials: TrialConfig) -> None:
    before, after = (dict(iter_arrays(arguments)) for arguments in (trials.arguments, trials.expected))
    if all(is_bitwise_equal(array, after[name]) for name, array in before.items()):
        raise OptionError("the kernel changes none of these arrays, so no result can be checked; give it other inputs")
    if not any(has_finite_change(array, after[name]) for name, array in before.items()):
        raise OptionError("every value that the kernel changes is infinite or NaN, so no result can be checked")


def _format_candidate(candidate: Candidate) -> str:
    """Return the command-line flags that compile `candidate`."""
    flags = [f"-D{name}={value}" for name, value in candidate.defines.items()]
    flags += [f"--choice {name}={value}" for name, value in candidate.choices.items()]
    return escape_unprintable(" ".join(flags)) or "the defaults"


def _serialise_trial(trial: TrialResult) -> dict[str, Any]:
    result = {**trial.candidate._asdict(), "seconds": trial.seconds, "problem": trial.error or None}
    return result | bench.serialise_statistics(trial.statistics)


def _print_ranking(ranked: Sequence[TrialResult], flops: float | None) -> None:
    table = Table(box=None, pad_edge=False)
    summaries = [trial.statistics.summary if trial.statistics else {} for trial in ranked]
    fields = dict.fromkeys(field for summary in summaries for field in summary)
    for heading in ("rank", "time", *["rate"] * bool(flops), "relative", *map(bench.format_statistic_name, fields)):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("options", overflow="fold")
    best = ranked[0].seconds
    for rank, ((candidate, seconds, *_), summary) in enumerate(zip(ranked, summaries, strict=True), 1):
        if seconds is not None:
            cells = [str(rank), format_duration(seconds), *[bench.format_flop_rate(flops, seconds)] * bool(flops)]
            cells += [f"{seconds / best:.2f}x" if best else "", *(str(summary.get(field, "")) for field in fields)]
            table.add_row(*cells, Text(_format_candidate(candidate)))
    if table.row_count:
        common.print_renderable(table, sys.stdout, width=1000)
    for trial in ranked:
        if trial.error:
            print(f"discarded {_format_candidate(trial.candidate)}: {escape_unprintable(trial.error)}")
