"""Attention is split by rows over the subgroups. COOPC_SEEDS=START:END selects the seeds of the random cases."""

import os
import random

import numpy as np
import pytest

from coopdsl.target.profile import find_profile, list_profile_names
from tests.support.compilation import compile_checked

SEEDS = range(*map(int, os.environ.get("COOPC_SEEDS", "0:1").split(":")))
PROFILES = [name for name in list_profile_names() if find_profile(name).fragments]


def compile_attention(device, head_size, height=64, step=64, thread_count=128, **options):
    source = f"""
    import kernels;
    StructuredBuffer<half> Q, K, V;
    RWStructuredBuffer<float> O;

    [numthreads({thread_count}, 1, 1)]
    void main(uint2 group : SV_GroupID, uniform AttentionShape shape)
    {{
        attention<{head_size}, {height}, {step}>(Q, K, V, O, shape, group);
    }}"""
    return compile_checked(source, device=device, allow=["emulated"], **options)


def run_against_numpy(kernel, head_size, height, query_count, key_count, is_causal=False, **keywords):
    rng = np.random.default_rng(query_count * key_count)
    q, k, v = (
        rng.standard_normal((rows, head_size)).astype(np.float16) for rows in (query_count, key_count, key_count)
    )
    output, past = np.zeros(q.shape, np.float32), max(0, key_count - query_count)
    shape = {"queries": query_count, "keys": key_count, "heads": 1, "keyHeads": 1, "scale": 0.25, "past": past}
    arguments = {"Q": q, "K": k, "V": v, "O": output, "shape": shape | {"causal": int(is_causal)}}
    result = kernel.run(arguments, -(-query_count // height), fit=False, **keywords)
    weights = np.exp(q.astype(float) @ k.T * 0.25)
    weights = np.tril(weights, past) if is_causal else weights
    np.testing.assert_allclose(output, weights / weights.sum(1, keepdims=True) @ v, atol=5e-3)
    return result


def assert_random_case_matches_numpy(seed, profile, backend):
    rng, device = random.Random(seed), find_profile(profile)
    subgroup_size, subgroup_count = rng.choice(device.subgroup_sizes), rng.choice([2, 4])
    height = subgroup_count * min(64, max(fragment.m for fragment in device.fragments)) * rng.choice([1, 1, 2])
    head_size, step = rng.choice([16, 20, 32, 40, 64]), rng.choice([16, 32, 64] if backend == "reference" else [16])
    choices = {name: rng.choice([0, 1]) for name in rng.sample(["transpose", "narrow", "prefetch", "fragment"], 2)}
    options = {"subgroup_size": subgroup_size, "choices": choices | {"tiled": 1}}
    kernel = compile_attention(profile, head_size, height, step, subgroup_size * subgroup_count, **options)
    query_count, key_count = rng.choice([height, height + 5]), rng.randint(1, 3 * step)
    run_against_numpy(kernel, head_size, height, query_count, key_count, rng.random() < 0.5, on=backend)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("profile", PROFILES)
def test_random_attention_on_the_executor(profile, seed):
    assert_random_case_matches_numpy(f"{profile} {seed}", profile, "reference")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("profile", ["lavapipe", "lavapipe-khr"])
def test_random_attention_on_lavapipe(profile, seed):
    assert_random_case_matches_numpy(f"vulkan {profile} {seed}", profile, "vulkan")


@pytest.mark.parametrize(
    ("device", "max_kibibytes"), [("nvidia-khr", 30), ("amd-rdna3", 30), ("intel-xe2", 30), ("amd-rdna3-mesa26.3", 16)]
)
def test_step_takes_two_barriers_and_little_shared_memory(device, max_kibibytes):
    kernel = compile_attention(device, 64)
    short, long = (run_against_numpy(kernel, 64, 64, 64, key_count, stats=True).stats for key_count in (64, 128))
    assert long["barriers"] - short["barriers"] == 2
    assert long["shared"]["bytes_written"] - short["shared"]["bytes_written"] <= 1024 * max_kibibytes
