"""Parallel algorithms match NumPy at sizes that are not tile multiples, and race if a barrier is removed."""

import re
from pathlib import Path

import numpy as np
import pytest

import coopdsl
from tests.support.executor import disable_rule_checks


def make_random_integers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def apply_per_block(function, x, size):
    return np.concatenate([function(x[start : start + size]) for start in range(0, len(x), size)])


# Each returns the arguments, the grid, and the expected contents of the last argument.


def make_scan_case(n=300):
    x = make_random_integers(n)
    return {"X": x, "n": n, "Y": np.zeros_like(x)}, 3, apply_per_block(np.cumsum, x, 128) - x


def make_sort_case(n=150):
    x = make_random_integers(n)
    return {"X": x, "n": n, "Y": np.zeros_like(x)}, 3, apply_per_block(lambda block: block.argsort(stable=True), x, 64)


def make_histogram_case(n=1001):
    x = make_random_integers(n)
    return {"X": x, "n": n, "Y": np.zeros(32, np.int32)}, 4, np.bincount(x & 31)


def make_softmax_case(n=211):
    x = make_random_integers(5, n, dtype=np.float32) / 4
    return {"X": x, "n": n, "Y": np.zeros_like(x)}, 5, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def make_lookback_case(n=140):
    x, totals, ready = make_random_integers(n), np.zeros(5, np.int32), np.zeros(5, np.uint32)
    return {"X": x, "n": n, "Totals": totals, "Ready": ready, "Y": np.zeros_like(x)}, 5, x.cumsum()


def make_float_maximum_case(n=100):
    x = make_random_integers(n, dtype=np.float32)
    return {"X": x, "n": n, "Lock": np.zeros(1, np.uint32), "Y": np.zeros(2, np.float32)}, 2, [x.max(), x.sum()]


def make_pipelined_case(m=41, n=19, k=136):
    a, b = make_random_integers(m, k, dtype=np.float16), make_random_integers(n, k, dtype=np.float16)
    arguments = {"A": a.view(np.uint32), "B": b.view(np.uint32), "M": m, "N": n, "K": k}
    return arguments | {"C": np.zeros((m, n), np.float32)}, (2, 2, 2), a.astype(float) @ b.T


def make_block_sparse_case():
    is_nonzero = make_random_integers(7, 5) > 2
    blocks, b, c = (
        make_random_integers(7, 5, 16, 16, dtype=np.int8),
        make_random_integers(80, 16, dtype=np.int8),
        make_random_integers(112, 16),
    )
    starts, columns = (
        np.append(0, is_nonzero.sum(axis=1).cumsum()).astype(np.uint32),
        is_nonzero.nonzero()[1].astype(np.uint32),
    )
    dense = (blocks * is_nonzero[..., None, None]).swapaxes(1, 2).reshape(112, 80).astype(int)
    rows = {"starts": starts, "columns": columns, "blocks": blocks[is_nonzero], "count": 7}
    return {"A": rows, "B": b, "C": c}, 4, c + dense @ b


SOURCES = {
    path.stem: path.read_text() for path in sorted(Path(__file__).parents[1].glob("data/executor_kernels/*.slang"))
}


def check_algorithm(name, source, **options):
    arguments, groups, expected = globals()[f"make_{name}_case"]()
    coopdsl.compile(source).run(arguments, groups, **options)
    np.testing.assert_allclose([*arguments.values()][-1], expected, rtol=1e-5)


@pytest.mark.parametrize("name", SOURCES)
def test_result_matches_numpy(name):
    for size in [32] if "WaveSize" in SOURCES[name] else [8, 32, 64]:
        check_algorithm(name, SOURCES[name], subgroup_size=size)


# An acquire fence is not required: see docs/guide/executor.md.
BARRIERS = [
    pytest.param(name, source[: match.start()] + source[match.end() :], id=f"{name}-{number}")
    for name, source in SOURCES.items()
    for number, match in enumerate(re.finditer(r"\w+Barrier\w*\(\)(?=;\n)", source))
]


@pytest.mark.parametrize(("name", "source"), BARRIERS)
def test_removing_any_barrier_causes_a_race(name, source):
    with disable_rule_checks(), pytest.raises(coopdsl.RunError, match="data race"):
        check_algorithm(name, source)
