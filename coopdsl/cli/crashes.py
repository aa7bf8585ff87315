"""Reports a driver crash as a diagnostic. A CPU driver segfaults on an out-of-bounds matrix access."""

import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from coopdsl.diagnostics import Diagnostic
from coopdsl.diagnostics.plain import format_json, format_short

_SignalHandler = ctypes.CFUNCTYPE(None, ctypes.c_int)


@contextmanager
def report_driver_crashes(diagnostics_format: str) -> Iterator[None]:
    """On SIGSEGV or SIGBUS, print a diagnostic and exit with status 1.

    The handler is installed through libc: a Python-level handler would run only after the driver call returns.
    """
    if os.name != "posix":
        yield
        return
    help_text = "an array may be too small for the kernel; `coopc run --on reference` locates the access"
    crash = Diagnostic("driver", f"the driver crashed: {help_text}")
    # Formatted in advance, since the heap may be corrupt after a fault.
    text = (format_json if diagnostics_format == "json" else format_short)([crash]).encode()
    report_lock = threading.Lock()

    def handle_crash(_: int) -> None:
        report_lock.acquire()  # several of the driver's threads may fault
        try:
            os.write(2, text)
        finally:
            os._exit(1)

    set_handler = ctypes.CDLL(None).signal
    set_handler.argtypes, set_handler.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p
    handler = _SignalHandler(handle_crash)
    previous_handlers = {
        signal_number: set_handler(signal_number, handler) for signal_number in (signal.SIGSEGV, signal.SIGBUS)
    }
    try:
        yield
    finally:
        for signal_number, address in previous_handlers.items():
            set_handler(signal_number, address)
