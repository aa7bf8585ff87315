"""The interface that the Vulkan and OpenCL devices implement."""

from collections.abc import Mapping
from statistics import median
from typing import Any, NamedTuple, Protocol

lazy from coopdsl.compiler.compiled_module import CompiledModule
lazy from coopdsl.runtime.arguments.binding import BoundArguments
lazy from coopdsl.runtime.bounds.checked_run import ResultCheck
lazy from coopdsl.target.profile import Profile

type GroupCounts = tuple[int, int, int]


class RunResult:
    """`times` has each dispatch's duration in seconds on the device, and `stats` the executor's counters, if requested.

    `kernel` is the kernel that a device ran: the caller's, or a variant that is lowered for it or has bounds checks.
    """

    def __init__(self, device: str, subgroup_size: int | None, times: list[float], stats: Any = None) -> None:
        self.device = device
        self.subgroup_size = subgroup_size
        self.times = times
        self.stats = stats
        self.kernel: CompiledModule | None = None

    @property
    def seconds(self) -> float | None:
        """The median of `times`, or None if nothing was timed."""
        return median(self.times) if self.times else None

    def __repr__(self) -> str:
        return f"<Result on {self.device}{'' if self.seconds is None else f', {self.seconds:.3g} s'}>"


class DriverStatistics(NamedTuple):
    """`summary` has those of `registers`, `spills` and `scratch_bytes` that the driver reports.

    `raw` has every statistic, under the driver's name for it.
    """

    summary: dict[str, int]
    raw: dict[str, float]


class DeviceDescription(Protocol):
    """An enumerated device, which need not be open. `kind` is its type, such as "CPU"."""

    name: str
    kind: str
    driver: str

    @property
    def profile(self) -> Profile: ...

    def build_profile_data(self) -> dict[str, Any]: ...


class Backend(Protocol):
    """An open device. `environment` is the newest `target_env` that it supports. It is thread-safe."""

    name: str
    environment: str
    profile: Profile

    def run_kernel(
        self,
        kernel: CompiledModule,
        bound: BoundArguments,
        groups: GroupCounts,
        subgroup_size: int | None,
        repeat: int,
        check: ResultCheck | None = None,
    ) -> RunResult:
        """Dispatch `kernel` unchanged, `repeat` times, and commit the results to `bound`, or raise RunError.

        `check` sees the results first. If it raises RunError, every array keeps its previous contents.
        """
        ...

    def query_statistics(self, kernel: CompiledModule, arguments: Mapping[str, Any]) -> DriverStatistics | None:
        """Return the driver's statistics for `kernel` unchanged, or None if it has none. Nothing is dispatched."""
        return None


def depends_on_subgroup_size(kernel: CompiledModule) -> bool:
    return bool(kernel.binary.matrix_types) or any("Group" in name for name in kernel.binary.capabilities)
