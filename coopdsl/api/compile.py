"""`coopdsl.compile` and `coopdsl.compile_file`."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from coopdsl.api.kernel import Kernel
from coopdsl.api.options import create_options
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import find_closest_name, format_suggestion
from coopdsl.diagnostics.recursion import raise_interpreter_limits
from coopdsl.diagnostics.source import Source
from coopdsl.target.options import OptionError, Options


class _CompileText[**P](Protocol):
    def __call__(self, source: str, *args: P.args, **options: P.kwargs) -> Kernel: ...


class _CompileFile[**P](Protocol):
    def __call__(self, path: str | os.PathLike[str], *args: P.args, **options: P.kwargs) -> Kernel: ...


def _declare_text_signature[**P](_: Callable[P, Options]) -> Callable[[Callable[..., Kernel]], _CompileText[P]]:
    """Give the decorated function the keywords of `Options` for type checkers, so that they are listed once."""
    return lambda function: function


def _declare_path_signature[**P](_: Callable[P, Options]) -> Callable[[Callable[..., Kernel]], _CompileFile[P]]:
    return lambda function: function


@_declare_text_signature(Options)
def compile(
    source: str,
    entry: str | None = None,
    defines: Mapping[str, object] | None = None,
    device: object = None,
    **options: Any,
) -> Kernel:
    """Compile the text `source`, or raise CompileError. docs/reference/python-api.md lists the `options`."""
    if not isinstance(source, str):
        raise TypeError(f"`source` must be a string, not {type(source).__name__}; `compile_file` takes a path")
    if source.endswith((".slang", ".coop")) and "\n" not in source and ";" not in source:
        raise OptionError(f"`compile` takes source text; for the file `{source}`, call `compile_file`")
    compile_options = _build_options(entry, defines, device, options)
    return _compile_source(Source(os.fspath(compile_options.filename), source), compile_options)


@_declare_path_signature(Options)
def compile_file(
    path: str | os.PathLike[str],
    entry: str | None = None,
    defines: Mapping[str, object] | None = None,
    device: object = None,
    **options: Any,
) -> Kernel:
    """Compiles a `.slang` or `.coop` file, or raises CompileError. The options are those of `compile`."""
    return _compile_source(os.fsdecode(path), _build_options(entry, defines, device, options))


def _build_options(
    entry: str | None, defines: Mapping[str, object] | None, device: object, options: dict[str, Any]
) -> Options:
    known_keywords = Options.__init__.__kwdefaults__ or {}
    if unknown_keyword := next((keyword for keyword in options if keyword not in known_keywords), None):
        help_text = (
            format_suggestion(find_closest_name(unknown_keyword, known_keywords))
            or f"the options are entry, defines, device, {', '.join(known_keywords)}"
        )
        raise TypeError(f"`compile` has no option `{unknown_keyword}`; {help_text}")
    return create_options(
        entry, defines, device, **{keyword: value for keyword, value in options.items() if value is not None}
    )


def _compile_source(source: Source | str, options: Options) -> Kernel:
    with raise_interpreter_limits():  # around all stages, so that the garbage collector does not run between them
        return Kernel(Compilation(source, options))
