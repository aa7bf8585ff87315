"""Random matrix programs agree before and after lowering. COOPC_LOWERING_SEEDS=START:END runs more."""

import os

import numpy as np
import pytest

from coopdsl.runtime.arguments.binding import bind_arguments
from coopdsl.runtime.reference.executor import execute_module
from coopdsl.target.profile import find_profile, list_profile_names
from tests.support.compilation import compile_checked
from tests.support.lowering_programs import RandomMatrixProgram
from tests.support.lowering_tensors import RandomTensorProgram

SEEDS = range(*map(int, os.environ.get("COOPC_LOWERING_SEEDS", "0:8").split(":")))


def check_program(kind, profile, seed, subgroup_size, backend, **options):
    program = kind(f"{profile} {backend} {seed}", subgroup_size)
    kernel = compile_checked(program.source, device=profile, subgroup_size=subgroup_size, allow=["emulated"], **options)
    expected, actual = program.make_arguments(), program.make_arguments()
    execute_module(
        module := kernel.get_logical_module(), bind_arguments(module, expected), (1, 1, 1), subgroup_size=subgroup_size
    )
    kernel.run(actual, on=backend)
    for name in program.arrays:
        np.testing.assert_array_equal(actual[name].astype(float), expected[name].astype(float), program.source)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("profile", list_profile_names())
@pytest.mark.parametrize("kind", [RandomMatrixProgram, RandomTensorProgram])
def test_on_the_executor(kind, profile, seed):
    check_program(kind, profile, seed, find_profile(profile).subgroup_sizes[0], "reference")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("profile", ["lavapipe", "lavapipe-khr", "generic"])
@pytest.mark.parametrize("kind", [RandomMatrixProgram, RandomTensorProgram])
def test_on_lavapipe(kind, profile, seed):
    check_program(kind, profile, seed, 8, "vulkan")


@pytest.mark.parametrize("seed", SEEDS[::4])
@pytest.mark.parametrize("kind", [RandomMatrixProgram, RandomTensorProgram])
def test_on_pocl(kind, seed):
    check_program(kind, "generic", seed, 8, "opencl", target_env="opencl")
