"""Generated programs give their expected results on every back end. COOPC_SEEDS=START:END selects the seeds."""

import os

import pytest

from coopdsl.target.profile import find_profile, list_profile_names
from tests.differential.checks import assert_expected_results, check_program, run_as_written
from tests.differential.matrix_ordering import OrderingProgram
from tests.differential.matrix_saturation import SaturationProgram
from tests.differential.matrix_special_floats import SpecialFloatProgram
from tests.differential.scalar_aliasing import AliasingProgram
from tests.differential.scalar_initialisation import InitialisationProgram
from tests.differential.scalar_special_floats import FloatProgram

SEEDS = range(*map(int, os.environ.get("COOPC_SEEDS", "0:1").split(":")))
MATRIX_GENERATORS = [OrderingProgram, SaturationProgram, SpecialFloatProgram]
LAVAPIPE_SUBGROUP_SIZE = 8

pytestmark = pytest.mark.parametrize("seed", SEEDS)


@pytest.mark.parametrize("profile", list_profile_names())
def test_lowered_matrices_on_the_executor(profile, seed):
    """Three consecutive seeds give each profile a program from each generator."""
    generator = MATRIX_GENERATORS[(list_profile_names().index(profile) + seed) % len(MATRIX_GENERATORS)]
    sizes = find_profile(profile).subgroup_sizes
    subgroup_size = sizes[seed // len(MATRIX_GENERATORS) % len(sizes)]
    check_program(
        generator(f"{profile} {seed}", subgroup_size), "reference", device=profile, subgroup_size=subgroup_size
    )


@pytest.mark.parametrize("profile", ["lavapipe", "lavapipe-khr", "generic"])
@pytest.mark.parametrize("generator", MATRIX_GENERATORS)
def test_lowered_matrices_on_lavapipe(generator, profile, seed):
    program = generator(f"vulkan {profile} {seed}", LAVAPIPE_SUBGROUP_SIZE)
    check_program(program, "vulkan", device=profile, subgroup_size=LAVAPIPE_SUBGROUP_SIZE)


def test_saturation_as_written(seed):
    for index in range(20):
        program = SaturationProgram(f"{seed} {index}", LAVAPIPE_SUBGROUP_SIZE)
        run_as_written(program.source, arguments := program.make_arguments(), LAVAPIPE_SUBGROUP_SIZE)
        assert_expected_results(program, arguments)


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("generator", [AliasingProgram, InitialisationProgram, FloatProgram])
def test_scalar_programs(generator, index, seed):
    program = generator(f"{seed} {index}")
    check_program(program, "reference", optimize=2)
    check_program(program, "vulkan", optimize=0)
    check_program(program, "vulkan", optimize=2)
