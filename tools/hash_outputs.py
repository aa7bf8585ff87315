"""Prints a hash of the SPIR-V of every example and test case, for every profile.

Usage: python tools/hash_outputs.py [--sample N] > hashes.txt

Output is deterministic, so a refactoring is checked by comparing this listing before and after it.
"""

import argparse
import hashlib
from pathlib import Path

import coopdsl
from coopdsl.target.profile import list_profile_names

ROOT = Path(__file__).resolve().parent.parent


def list_jobs():
    variants = [{}, {"optimize": 0}, {"target_env": "opencl"}, *({"device": name} for name in list_profile_names())]
    paths = sorted([*ROOT.glob("examples/*.slang"), *ROOT.glob("tests/**/cases/*/*.slang")], key=lambda path: path.name)
    return [(path, options) for path in paths for options in variants]


def compute_hash(path, options):
    """For a program that does not compile, its diagnostics' codes and lines."""
    try:
        return hashlib.sha256(coopdsl.compile_file(path, **options).spirv).hexdigest()[:16]
    except coopdsl.CompileError as error:
        return ",".join(f"{diagnostic.code}:{diagnostic.line}" for diagnostic in error.diagnostics)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sample", type=int, default=1, metavar="N", help="run only every Nth job")
    for path, options in list_jobs()[:: parser.parse_args().sample]:
        variant = ",".join(f"{name}={value}" for name, value in options.items()) or "default"
        print(f"{path.parent.name}/{path.name}", variant, compute_hash(path, options))


if __name__ == "__main__":
    main()
