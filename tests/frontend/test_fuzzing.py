"""A short, seeded run of the mutation fuzzer in tests/differential/mutation_fuzzer.py."""

import random

import pytest

from tests.support.mutations import load_corpus, mutate_source, try_compile


@pytest.mark.parametrize("seed", range(4))
def test_a_mutant_gives_a_diagnostic_or_valid_spirv(seed):
    generator, texts = random.Random(seed), load_corpus()
    assert {try_compile(mutate_source(generator.choice(texts), generator)) for _ in range(100)} == {True, False}


@pytest.mark.parametrize(
    "body", ["[unroll] ) int x;", "int x; x[-1] = 1;", "struct S<let v : Optional<int>> { }; S<1> s;"]
)
def test_fuzzer_regression_is_rejected(body):
    assert not try_compile(f"[numthreads(1, 1, 1)] void main() {{ {body} }}")
