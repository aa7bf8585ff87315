"""Fuzzes the compiler: any text must give a diagnostic or valid SPIR-V.

Usage: python -m tests.differential.mutation_fuzzer [--seconds N] [--seed N] [--out DIRECTORY] [--atheris]

Mutates the test programs; with `--atheris`, which needs that package, guided by coverage. Each distinct failure is
printed once, and its program is saved in DIRECTORY.
"""

import argparse
import random
import re
import signal
import sys
import time
import traceback
from contextlib import nullcontext
from pathlib import Path

TIMEOUT_SECONDS = 5


def raise_timeout(*_: object) -> None:
    raise TimeoutError


class FuzzRunner:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.faults: set[str] = set()
        self.attempt_count = self.success_count = 0
        directory.mkdir(parents=True, exist_ok=True)
        signal.signal(signal.SIGVTALRM, raise_timeout)

    def compile_program(self, text: str) -> None:
        from tests.support.mutations import try_compile

        self.attempt_count += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_SECONDS)
        try:
            self.success_count += try_compile(text)
        except Exception as fault:
            frames = traceback.extract_tb(fault.__traceback__)[-3:]
            locations = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
            summary = f"{locations} {type(fault).__name__} {str(fault)[:300]}"
            key = locations + re.sub(r"\d+|'.*'|%\w+", "", str(fault))[:90] * ("try_compile" in frames[-1].name)
            if key not in self.faults:
                self.faults.add(key)
                (path := self.directory / f"{len(self.faults)}.slang").write_text(text)
                print(path.name, summary, flush=True)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("fuzz-faults"))
    parser.add_argument("--atheris", action="store_true")
    options = parser.parse_args()
    atheris = __import__("atheris") if options.atheris else None
    with (
        atheris.instrument_imports(include=["coopdsl.frontend.syntax", "coopdsl.frontend.semantics"])
        if atheris
        else nullcontext()
    ):
        import coopdsl.compiler.compilation  # noqa: F401
        from tests.support.mutations import load_corpus, mutate_source
    runner, texts, generator = FuzzRunner(options.out), load_corpus(), random.Random(options.seed)
    if atheris:
        (seeds := options.out / "corpus").mkdir(exist_ok=True)
        for number, text in enumerate(texts):
            (seeds / str(number)).write_text(text)

        def mutate_input(data: bytes, max_size: int, seed: int) -> bytes:
            text = data.decode(errors="replace")
            by_token = seed % 2 and re.search(r"[a-z].*;", text)
            return (
                mutate_source(text, random.Random(seed)).encode()[:max_size]
                if by_token
                else atheris.Mutate(data, max_size)
            )

        flags = [sys.argv[0], str(seeds), f"-max_total_time={options.seconds}", "-max_len=6000", "-verbosity=0"]
        flags += ["-print_final_stats=1", f"-artifact_prefix={options.out}/"]
        atheris.Setup(
            flags, lambda data: runner.compile_program(data.decode(errors="replace")), custom_mutator=mutate_input
        )
        atheris.Fuzz()
    end = time.monotonic() + options.seconds
    while time.monotonic() < end:
        runner.compile_program(mutate_source(generator.choice(texts), generator))
    print(f"{runner.attempt_count} programs, {runner.success_count} compiled, {len(runner.faults)} faults")
    return bool(runner.faults)


if __name__ == "__main__":
    sys.exit(main())
