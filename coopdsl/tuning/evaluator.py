"""Checks and times candidates in a worker process, since a faulty one can crash or hang the driver."""

from copy import deepcopy
from typing import Any, NamedTuple

from coopdsl.api.kernel import Kernel
from coopdsl.api.options import create_options
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import DiagnosticError
from coopdsl.diagnostics.source import Source
from coopdsl.runtime.backend import GroupCounts
from coopdsl.runtime.compare import compare_arguments
from coopdsl.runtime.worker import WorkerError, WorkerProcess
from coopdsl.tuning.timing import KernelTimer, Measurement


class CompileRequest(NamedTuple):
    """A compile that can be pickled. A kernel cannot, because its types are interned."""

    source: Source
    compile_options: dict[str, Any]

    def compile_kernel(self) -> Kernel:
        return Kernel(Compilation(self.source, create_options(**self.compile_options)))


class TrialConfig(NamedTuple):
    """The settings that all candidates share. `expected` is `arguments` after a correct run."""

    timer: KernelTimer
    arguments: dict[str, Any]
    expected: dict[str, Any]
    tolerance: float | None
    timeout: float


def get_first_error(error: DiagnosticError) -> str:
    return next(diagnostic.message for diagnostic in error.diagnostics if diagnostic.severity == "error")


class CandidateEvaluator:
    def __init__(self, config: TrialConfig) -> None:
        self._config = config
        self._worker = WorkerProcess()
        self._is_worker_configured = False

    def evaluate_candidate(self, request: CompileRequest, groups: GroupCounts) -> Measurement | str:
        """Return the candidate's measurement, or the reason for discarding it."""
        try:
            if not self._is_worker_configured:  # start-up is excluded from the timeout
                self._worker.call_function(_configure_worker, self._config)
                self._is_worker_configured = True
            result = self._worker.call_function(_measure_candidate, request, groups, timeout=self._config.timeout)
        except WorkerError as error:
            result = error.args[0]
        if isinstance(result, str):  # a failed candidate may have corrupted the worker's memory
            self.close()
        return result

    def close(self) -> None:
        self._worker.stop_process()
        self._is_worker_configured = False


_worker_config: list[TrialConfig] = []  # in the worker


def _configure_worker(config: TrialConfig) -> None:
    _worker_config.append(config)


def _measure_candidate(request: CompileRequest, groups: GroupCounts) -> Measurement | str:
    [config] = _worker_config
    arguments = deepcopy(config.arguments)
    try:
        kernel = request.compile_kernel()
        config.timer.check_bounds(kernel, arguments, groups)
        config.timer.run_once(kernel, arguments, groups)
        for difference in compare_arguments(arguments, config.expected, config.tolerance):
            if difference.mismatch_count:
                return f"wrong result: {difference}"
        return config.timer.measure_kernel(kernel, arguments, groups)
    except DiagnosticError as error:
        return f"does not run: {get_first_error(error)}"
