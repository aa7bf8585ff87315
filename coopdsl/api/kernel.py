"""A compiled kernel that can run, and show itself in a notebook."""

from collections.abc import Mapping, Sequence
lazy from typing import Any

from coopdsl.compiler.compiled_module import CompiledModule
lazy from coopdsl.api.notebook import render_kernel_summary
lazy from coopdsl.diagnostics.notebook import render_mimebundle
lazy from coopdsl.runtime.backend import RunResult
lazy from coopdsl.runtime.launch import launch_kernel


class Kernel(CompiledModule):
    def run(
        self,
        arguments: Mapping[str, Any],
        groups: int | Sequence[int] = (1, 1, 1),
        on: str = "reference",
        *,
        subgroup_size: int | None = None,
        fit: bool = True,
        **options: Any,
    ) -> RunResult:
        """Run on `reference`, `vulkan` or `opencl`, and modify the arrays in place; or raise RunError.

        A kernel compiled without a device is first recompiled for the device that runs it, unless `fit` is False.
        docs/guide/running.md describes `arguments` and `options`.
        """
        return launch_kernel(self, arguments, groups, on, subgroup_size, fit, options)

    def __rich__(self) -> object:
        return render_kernel_summary(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return render_mimebundle(self)
