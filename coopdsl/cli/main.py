"""The `coopc` command. Each subcommand is a module here with a `main(arguments) -> int`."""

import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
lazy from typing import NoReturn

from coopdsl.support import limits
from coopdsl.support.fast_import import enable_fast_imports
from coopdsl.support.package_data import enable_user_bytecode_cache
lazy from coopdsl.cli.common import get_exit_status, print_diagnostics
lazy from coopdsl.diagnostics import DiagnosticError
lazy from coopdsl.diagnostics.internal_errors import convert_to_diagnostics

# Subcommand name -> (module name, summary in `--help`).
SUBCOMMANDS = {
    "check": ("check", "report errors and warnings, and write nothing"),
    "run": ("run_kernel", "run a kernel on NumPy files or random inputs, with or without a GPU"),
    "bench": ("bench", "time a kernel on a device"),
    "tune": ("tune", "search for a kernel's fastest variant"),
    "build": ("build", "compile every variant that coopc.toml lists"),
    "devices": ("devices", "list this machine's devices and the built-in profiles"),
    "explain": ("explain", "explain a rule, with a failing and a fixed program"),
    "lsp": ("lsp", "run the language server on standard input and output"),
}
_LONG_RUNNING_GC_THRESHOLD = 1_000_000


def run() -> NoReturn:
    """The console entry point. Raises the GC threshold and skips interpreter shutdown where that is safe."""
    command = _get_command_module(sys.argv[1:])
    is_short_lived = command in ("compile", "check")
    gc.set_threshold(limits.GC_THRESHOLD if is_short_lived else _LONG_RUNNING_GC_THRESHOLD)
    enable_user_bytecode_cache()
    enable_fast_imports()
    if command in ("compile", "build"):  # the others block in driver calls, where a Python handler cannot run
        signal.signal(signal.SIGTERM, _handle_sigterm)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    assert isinstance(sys.stdout, TextIOWrapper)
    sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does
    status = main(sys.argv[1:])
    if "numpy" in sys.modules:  # drivers and worker processes need their exit handlers
        sys.exit(status)
    os._exit(status)


class _TerminateInterrupt(KeyboardInterrupt):
    pass


def _handle_sigterm(*_: object) -> NoReturn:
    """Treat SIGTERM, with which build tools cancel jobs, as an interrupt, so that partial outputs are removed."""
    raise _TerminateInterrupt


def main(arguments: list[str]) -> int:
    """Return the exit status: 0 on success, 1 for errors in the program, 2 for a usage error."""
    try:
        status = _dispatch_command(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        status = 143 if isinstance(interrupt, _TerminateInterrupt) else 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except Exception as error:
        [diagnostic] = convert_to_diagnostics(error)
        status = 2 if isinstance(error, OSError) else 1
        with suppress(OSError):
            print(f"{diagnostic}\n{diagnostic.help}".rstrip(), file=sys.stderr)
    with suppress(OSError):
        sys.stderr.flush()
    return status


def _get_command_module(arguments: list[str]) -> str:
    """Return the name of the module that implements the subcommand."""
    return SUBCOMMANDS[arguments[0]][0] if arguments and arguments[0] in SUBCOMMANDS else "compile"


def _dispatch_command(arguments: list[str]) -> int:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    name = _get_command_module(arguments)
    try:
        status: int = import_module(f"coopdsl.cli.{name}").main(arguments[name != "compile" :])
    except SystemExit as exit:
        return exit.code if isinstance(exit.code, int) else 0
    except DiagnosticError as error:
        print_diagnostics(error.diagnostics, "rich")
        return get_exit_status(error.diagnostics)
    return status
