"""The result of a compile, and its variants for other devices."""

from collections.abc import Callable
from functools import cached_property
lazy import warnings
lazy from copy import copy
lazy from typing import Any, NoReturn, Self

from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import Diagnostic
from coopdsl.diagnostics.recursion import raise_interpreter_limits
from coopdsl.ir import Module
from coopdsl.spirv.generate import Binary
lazy from coopdsl.compiler.reflection import build_reflection
lazy from coopdsl.diagnostics.source import Source
lazy from coopdsl.ir.printer import print_module
lazy from coopdsl.spirv.disassembler import disassemble_module
lazy from coopdsl.target.environment import Target
lazy from coopdsl.target.options import Options
lazy from coopdsl.target.profile import Profile


class CompiledModule:
    """`spirv` is the module's bytes, and `diagnostics` the warnings. `module` is the IR as it was emitted.

    `lowering` has a line for each matrix operation that says how it was lowered, if a device was named.
    """

    def __init__(self, compilation: Compilation, transform: Callable[[Module], None] | None = None) -> None:
        """Runs the compilation. `transform` changes the IR after it is checked, and before it is optimised."""
        module = compilation.run_front_end(needs_entry=True)
        assert module
        if transform:
            transform(module)
        binary = compilation.run_back_end(module)
        self.source: Source = compilation.source
        self.options: Options = compilation.options
        self.module: Module = module
        self.binary: Binary = binary
        self.spirv: bytes = binary.spirv
        self.diagnostics: list[Diagnostic] = compilation.get_warnings()
        self.dependencies: list[str] = compilation.program.files.read_from_disk
        self.lowering: list[str] = compilation.context.lowering
        self.report = compilation.report  # records the spans where `[allow]` suppresses a rule
        self._files = compilation.program.files
        self._variants: dict[object, Self] = {}
        self._logical_modules: dict[int | None, Module] = {}

    def get_variant(self, device: Profile | None, target: Target, subgroup_size: int | None) -> Self:
        """The same program compiled for another target, from the file contents of the first compilation."""
        key = device, target.environment, target.extensions, subgroup_size
        if key not in self._variants:
            variant = type(self)(self._create_compilation(device=device, target=target, subgroup_size=subgroup_size))
            self._variants.setdefault(key, variant)
            self._warn_about_new_diagnostics(variant)
        return self._variants[key]

    def _warn_about_new_diagnostics(self, variant: Self) -> None:
        """Device-specific warnings first appear in a variant, and `run` does not return diagnostics."""
        known = set(map(str, self.diagnostics))
        for text in map(str, variant.diagnostics):
            if text not in known:
                warnings.warn(text.rstrip(), RuntimeWarning, stacklevel=6)  # the caller of `run`

    def get_logical_module(self, subgroup_size: int | None = None) -> Module:
        """The IR after the analysis passes: checked, but not yet optimised or lowered."""
        size = subgroup_size or self.options.subgroup_size
        if size not in self._logical_modules:
            module = self._create_compilation(device=None, subgroup_size=size).run_front_end(needs_entry=True)
            assert module
            self._logical_modules.setdefault(size, module)
        return self._logical_modules[size]

    def rebuild_module(self) -> Module:
        """A new copy of the IR that this kernel was lowered from, for the caller to change."""
        module = self._create_compilation().run_front_end(needs_entry=True)
        assert module
        return module

    def compile_transformed(self, transform: Callable[[Module], None]) -> Self:
        """The same program and options, with `transform` applied to the IR before it is optimised and lowered."""
        with raise_interpreter_limits():
            return type(self)(self._create_compilation(), transform)

    def _create_compilation(self, **changes: object) -> Compilation:
        options = copy(self.options)
        vars(options).update(changes, warnings_as_errors=False, print_ir_after=[])
        compilation = Compilation(self.source, options)
        compilation.program.files = self._files
        compilation.report.suppressed_spans = self.report.suppressed_spans  # so that it covers every variant's spans
        return compilation

    @cached_property
    def reflection(self) -> dict[str, Any]:
        return build_reflection(self.module, self.binary, self.options.target)

    @property
    def asm(self) -> str:
        return disassemble_module(self.spirv)

    @property
    def ir(self) -> str:
        with raise_interpreter_limits():
            return print_module(self.module)

    def __deepcopy__(self, _: object) -> Self:
        """A kernel is immutable, and its types are compared by identity."""
        return self

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a kernel cannot be pickled; send its `spirv` and `reflection`, or compile where it runs")

    def __repr__(self) -> str:
        return f"<Kernel {self.module.entry.name} from {self.source.name}, {len(self.spirv)} bytes>"
