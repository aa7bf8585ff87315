"""Calls functions in a subprocess, which isolates the caller from a driver that crashes or hangs."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

_BOOTSTRAP_CODE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve_requests; serve_requests()"


class WorkerError(Exception):
    """The function raised an exception, or its process died. `args` is a message and a list of notes."""


class WorkerProcess:
    """The process starts on the first call, and restarts after it dies. `lock` serialises calls.

    `get_inherited_descriptors` returns the file descriptors to pass to the process.
    """

    def __init__(self, get_inherited_descriptors: Callable[[], Sequence[int]] = tuple) -> None:
        self.lock = threading.RLock()
        self._get_inherited_descriptors = get_inherited_descriptors
        self._process: subprocess.Popen[bytes] | None = None
        self._parent_pid = 0

    def call_function[T](self, function: Callable[..., T], *arguments: object, timeout: float | None = None) -> T:
        with self.lock:
            process = self._ensure_started()
            assert process.stdin and process.stdout
            timer = threading.Timer(timeout or 0, process.kill)
            start = time.monotonic()
            try:
                if timeout:
                    timer.start()
                pickle.dump((function, arguments), process.stdin, 5)
                process.stdin.flush()
                result, error_text, output = pickle.load(process.stdout)
            except EOFError, OSError, pickle.UnpicklingError:
                status = self.stop_process()
                if timeout and time.monotonic() - start >= timeout:
                    raise WorkerError(f"did not finish in {timeout:g} s", []) from None
                cause = signal.strsignal(-status) if status < 0 else f"status {status}"
                raise WorkerError(f"the driver crashed ({cause})", []) from None
            except BaseException:
                self.stop_process()  # an interrupt ends the kernel too
                raise
            finally:
                timer.cancel()
        sys.stdout.write(output)
        if error_text:
            first, *rest = error_text.strip().splitlines()
            raise WorkerError(first, [line for line in rest if line.strip()][:20])
        typed_result: T = result
        return typed_result

    def _ensure_started(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._parent_pid != os.getpid():
            command, pipe = (
                [sys.executable, "-P", "-c", _BOOTSTRAP_CODE, *map(os.path.abspath, sys.path)],
                subprocess.PIPE,
            )
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, pass_fds=self._get_inherited_descriptors()
            )
            self._parent_pid = os.getpid()
            atexit.register(self.stop_process)
        return self._process

    def stop_process(self) -> int:
        """Kill the process, and return its exit status."""
        process, self._process = self._process, None
        if process is None or self._parent_pid != os.getpid():
            return 0
        with suppress(OSError), process:
            process.kill()
        return process.wait()


def serve_requests() -> None:
    """The worker's main loop. Each reply includes the call's standard output. The parent handles SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    with open(os.dup(1), "wb") as replies, tempfile.TemporaryFile(buffering=0) as output:
        os.dup2(output.fileno(), 1)
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            function, arguments = pickle.load(sys.stdin.buffer)
            reply: tuple[Any, str]
            try:
                reply = function(*arguments), ""
            except Exception as error:
                reply = None, str(error).strip() or type(error).__name__
            output.seek(0)
            text = output.read().decode(errors="replace")
            output.seek(0)
            output.truncate()
            pickle.dump((*reply, text), replies, 5)
            replies.flush()


def _exit_with_parent(parent_pid: int) -> None:
    """Runs in a thread, so that the worker exits even during a kernel that never terminates."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)
