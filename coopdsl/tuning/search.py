"""Searches a kernel's macros and the compiler's choices for the fastest correct variant. See docs/guide/tuning.md."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from itertools import product
from math import prod
from typing import Any, NamedTuple

from coopdsl.api.kernel import Kernel
from coopdsl.diagnostics import DiagnosticError
from coopdsl.diagnostics.source import Source
from coopdsl.runtime.backend import DriverStatistics, GroupCounts
from coopdsl.runtime.launch import run_reference
from coopdsl.target.choices import LOWERING_CHOICES, OPTIMISER_CHOICES
from coopdsl.target.options import Options
from coopdsl.tuning.evaluator import CandidateEvaluator, CompileRequest, TrialConfig, get_first_error
from coopdsl.tuning.timing import Measurement


class Candidate(NamedTuple):
    """A point in the search space. The compiler's heuristics decide the choices that are absent."""

    defines: Mapping[str, str]
    choices: Mapping[str, int]


class TrialResult(NamedTuple):
    """`error` says why a candidate was discarded, in which case `seconds` is None."""

    candidate: Candidate
    seconds: float | None
    error: str = ""
    statistics: DriverStatistics | None = None


def get_tunable_choices(options: Options) -> dict[str, Sequence[int]]:
    """Return the choices that `options` does not set, with the values to try."""
    choices: dict[str, Sequence[int]] = {**LOWERING_CHOICES, **OPTIMISER_CHOICES}
    if options.device and "slow_unrolling" in options.device.quirks:  # such a driver takes minutes to compile more
        choices["unroll"] = [factor for factor in choices["unroll"] if factor <= 2]
    return {name: values for name, values in choices.items() if name not in options.choices}


def iter_combinations[T](axes: Mapping[str, Sequence[T]]) -> Iterator[dict[str, T]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


class TuningSearch:
    """Every combination of `macros` is tried, then each of `choices` in turn on the best so far.

    `compute_groups` gives a candidate's group counts. Candidates that compile to the same module are run once.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        macros: Mapping[str, Sequence[str]],
        choices: Mapping[str, Sequence[int]],
        compute_groups: Callable[[Kernel], GroupCounts],
    ) -> None:
        self.source = source
        self.options = options
        self.macros = macros
        self.choices = choices
        self.compute_groups = compute_groups
        self.trials: list[TrialResult] = []
        self._result_cache: dict[tuple[bytes, GroupCounts], Measurement | str] = {}
        self._modules: list[tuple[Mapping[str, str], bytes]] = []  # of each combination of macros

    def build_request(self, candidate: Candidate) -> CompileRequest:
        options = self.options
        copied_names = (
            "entry include_dirs subgroup_size optimize fast_math no_alias debug allow warnings_as_errors validate"
        )
        keywords = {name: getattr(options, name) for name in copied_names.split()} | {
            "defines": {**options.defines, **candidate.defines},
            "choices": {**options.choices, **candidate.choices},
            "device": options.device and options.device.data,
            "scalar_layout": bool(options.data_layout),
            "target_env": options.target.environment,
            "spirv_ext": sorted(options.target.extensions),
        }
        return CompileRequest(self.source, keywords)

    def find_baseline[T](self, attempt: Callable[[Kernel], T]) -> tuple[Candidate, T]:
        """Return the first candidate for which compiling and `attempt` succeed. `options.defines` override `macros`."""
        fixed_defines = self.options.defines
        macros = {
            name: [fixed_defines[name]] if name in fixed_defines else values for name, values in self.macros.items()
        }
        errors = []
        for candidate in (Candidate(defines, {}) for defines in iter_combinations(macros)):
            try:
                return candidate, attempt(self.build_request(candidate).compile_kernel())
            except DiagnosticError as error:
                errors.append(error)
        raise errors[0]

    def compile_unoptimised(self, kernel: Kernel) -> Kernel:
        keywords = self.build_request(Candidate(kernel.options.defines, {})).compile_options
        return CompileRequest(self.source, {**keywords, "optimize": 0}).compile_kernel()

    def count_candidates(self, exhaustive: bool) -> int:
        """Return an upper bound on the number of candidates that `run_trials` yields."""
        combination_count, sizes = (
            prod(map(len, self.macros.values())),
            [len(values) for values in self.choices.values()],
        )
        return combination_count * prod(size + 1 for size in sizes) if exhaustive else combination_count + sum(sizes)

    def run_trials(self, config: TrialConfig, exhaustive: bool) -> Iterator[Candidate]:
        """Yields each candidate before it is tried. `exhaustive` tries every choice with every combination."""
        with closing(CandidateEvaluator(config)) as evaluator:
            for candidate in self._iter_candidates(exhaustive):
                yield candidate
                self._run_trial(candidate, evaluator)

    def rank_trials(self) -> list[TrialResult]:
        """The fastest first, and the discarded last."""
        return sorted(self.trials, key=lambda trial: (trial.seconds is None, trial.seconds or 0))

    def find_ineffective_macros(self) -> list[str]:
        """Return the macros whose values all compiled to the same module, which suggests a misspelling."""

        def is_ineffective(name: str) -> bool:
            rows = [(tuple({**defines, name: ""}.values()), spirv) for defines, spirv in self._modules]
            return len(rows) > len(set(rows)) == len(dict(rows))

        return list(filter(is_ineffective, self.macros))

    def _iter_candidates(self, exhaustive: bool) -> Iterator[Candidate]:
        for defines in iter_combinations(self.macros):
            axes = {name: [None, *values] for name, values in self.choices.items() if exhaustive}
            for choices in iter_combinations(axes):
                yield Candidate(defines, {name: value for name, value in choices.items() if value is not None})
        for name, values in () if exhaustive else self.choices.items():
            best = self.rank_trials()[0]
            for value in () if best.seconds is None else values:
                yield Candidate(best.candidate.defines, {**best.candidate.choices, name: value})

    def _run_trial(self, candidate: Candidate, evaluator: CandidateEvaluator) -> None:
        request = self.build_request(candidate)
        try:
            kernel = request.compile_kernel()
            key = kernel.spirv, self.compute_groups(kernel)
        except DiagnosticError as error:
            self.trials.append(TrialResult(candidate, None, f"does not compile: {get_first_error(error)}"))
            return
        if not candidate.choices:
            self._modules.append((candidate.defines, kernel.spirv))
        if key not in self._result_cache:
            self._result_cache[key] = evaluator.evaluate_candidate(request, key[1])
        elif candidate.choices:  # do not report a choice that leaves the module unchanged
            return
        result = self._result_cache[key]
        if isinstance(result, str):
            self.trials.append(TrialResult(candidate, None, result))
        else:
            self.trials.append(TrialResult(candidate, result.seconds, statistics=result.statistics))


def compute_reference_result(
    kernel: Kernel, arguments: dict[str, Any], groups: GroupCounts, progress: Callable[..., object] | None = None
) -> dict[str, Any]:
    """Return a copy of `arguments` after running the logical module on the executor, at the kernel's subgroup size."""
    device = kernel.options.device
    size = kernel.module.subgroup_size or (device.subgroup_sizes[0] if device else None)
    result = deepcopy(arguments)
    run_reference(kernel.get_logical_module(), result, groups, size, progress=progress, compiled_with=kernel.report)
    return result
