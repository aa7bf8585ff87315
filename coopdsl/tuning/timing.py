"""Times a kernel with device timestamps."""

from collections.abc import Mapping
from copy import deepcopy
from statistics import median
from typing import Any, NamedTuple

from coopdsl.api.kernel import Kernel
from coopdsl.runtime.backend import DriverStatistics, GroupCounts, RunResult
from coopdsl.runtime.device_selection import make_run_error
from coopdsl.runtime.launch import open_backend_device


class Measurement(NamedTuple):
    """`times` has the duration of each timed dispatch, in seconds."""

    times: list[float]
    statistics: DriverStatistics | None = None

    @property
    def seconds(self) -> float:
        return median(self.times)


class KernelTimer(NamedTuple):
    """`device` is an index or a substring of a name. The first `warmup` dispatches are not counted."""

    backend: str
    device: str | None
    repeat: int
    warmup: int

    def check_bounds(self, kernel: Kernel, arguments: Mapping[str, Any], groups: GroupCounts) -> None:
        """Raise RunError if `kernel` accesses memory outside an argument. `arguments` is not modified."""
        kernel.run(deepcopy(arguments), groups, self.backend, device=self.device, check_bounds=True)

    def run_once(self, kernel: Kernel, arguments: Mapping[str, Any], groups: GroupCounts, repeat: int = 1) -> RunResult:
        """Run the module that users ship, which has no bounds checks."""
        return kernel.run(arguments, groups, self.backend, device=self.device, repeat=repeat, check_bounds=False)

    def measure_kernel(self, kernel: Kernel, arguments: Mapping[str, Any], groups: GroupCounts) -> Measurement:
        result = self.run_once(kernel, arguments, groups, self.warmup + self.repeat)
        if not result.times:
            raise make_run_error("device-lacks", f"{result.device} has no timestamps", kernel.module.entry.span)
        assert result.kernel  # the variant that was timed, which may differ from `kernel`
        statistics = open_backend_device(self.backend, self.device).query_statistics(result.kernel, arguments)
        return Measurement(result.times[self.warmup :], statistics)


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"
