"""The compilers' commands and process measurement, shared by the benchmarks."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "tests" / "data" / "cases" / "kernels"
_SLANG_DIRECTORY = ROOT / ".tools" / "slang"


class ProcessCost(NamedTuple):
    cpu: float  # seconds, including child processes
    wall: float
    megabytes: float


def measure_process(command, expected_status=0, **popen_options):
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **popen_options
    )
    with process.stderr:
        error_output = process.stderr.read()
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode != expected_status:
        sys.exit(f"{' '.join(process.args)} failed:\n{error_output.decode()}")
    return ProcessCost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1024)


def get_coopc_command():
    """Return this environment's `coopc` command, after compiling its bytecode as an installer does."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "coopdsl"], check=True)
    return [Path(sysconfig.get_path("scripts")) / "coopc"]


def get_slangc_command():
    """Use slangc from the PATH, else install it from PyPI's slangtorch, with the optimiser library from slangpy."""
    if path := shutil.which("slangc"):
        return [path, "-target", "spirv"]
    directory = _SLANG_DIRECTORY / "slangtorch" / "bin"
    if not any(directory.glob("libslang-glslang*")):
        # slangpy has no wheel for this Python, and only its shared library is used.
        wheels = ["--python-version", "3.13", "--only-binary", ":all:", "slangtorch", "slangpy"]
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", _SLANG_DIRECTORY, *wheels]
        subprocess.run([sys.executable, *install], check=True)
        (directory / "slangc").chmod(0o755)
        result = subprocess.run([directory / "slangc", "-version"], capture_output=True, text=True, check=True)
        version = (result.stdout + result.stderr).strip()
        shutil.copy(
            next((_SLANG_DIRECTORY / "slangpy").rglob("libslang-glslang*")),
            directory / f"libslang-glslang-{version}.so",
        )
    return [directory / "slangc", "-target", "spirv"]
