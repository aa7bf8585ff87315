"""The executor finds a race exactly when comparing every pair of accesses does.

One kernel interprets a random script of accesses and barriers. At most one access in a script is allowed to race.
"""

import os
import random
from typing import NamedTuple

import numpy as np
import pytest

import coopdsl
from tests.support.executor import execute_source

GROUPS, SUBGROUPS, LANES, ADDRESS_COUNT, STEPS = 2, 3, 4, 12, 14
THREADS = SUBGROUPS * LANES
READ, WRITE, ADD, LOAD_TILE, STORE_TILE, WAVE_BARRIER, BARRIER = range(7)
SOURCE = f"""using namespace linalg;
StructuredBuffer<int> Kinds, Addresses;
RWStructuredBuffer<uint> Sums;
#if SHARED
groupshared uint memory[{ADDRESS_COUNT}];
#else
RWStructuredBuffer<uint> memory;
#endif
typealias Row<let U : CoopMatMatrixUse> = CoopMat<uint, MemoryScope.Subgroup, 1, 4, U>;
static const let ROWS = CoopMatMatrixLayout.RowMajor;
[numthreads({THREADS}, 1, 1)] void main(uint i : SV_GroupIndex, uint3 id : SV_DispatchThreadID)
{{
    if (SHARED)
        memory[i] = 0;
    AllMemoryBarrierWithGroupSync();
    uint sum = 0;
    for (uint k = 0; k < {STEPS}; k++)
    {{
        uint unique_value = (k * {GROUPS * THREADS} + id.x + 1) * 1000;
        let address = Addresses[k * {GROUPS * THREADS} + id.x];
        if (address >= 0) switch (Kinds[k])
        {{
        case {READ}: sum += memory[address]; break;
        case {WRITE}: memory[address] = unique_value; break;
        case {ADD}: InterlockedAdd(memory[address], 1); break;
        case {LOAD_TILE}: sum += Row<CoopMatMatrixUse.MatrixA>.Load<ROWS>(memory, address, 4)[0]; break;
        case {STORE_TILE}: Row<CoopMatMatrixUse.MatrixB>(WaveReadLaneFirst(unique_value))
            .Store<ROWS>(memory, address, 4); break;
        case {WAVE_BARRIER}: AllMemoryBarrierWithWaveSync(); break;
        case {BARRIER}: AllMemoryBarrierWithGroupSync(); break;
        }}
    }}
    Sums[id.x] = sum;
}}"""


class Access(NamedTuple):
    kind: int
    addresses: set
    invocation: int
    barriers: int  # the number that its workgroup has passed
    wave_barriers: int


def is_race(a, b, is_shared):
    """Return whether `a` and `b` race, or None for an in-place matrix update, which the executor may exempt."""
    if not a.addresses & b.addresses or {a.kind, b.kind} <= {READ, LOAD_TILE} or a.kind == b.kind == ADD:
        return False
    if a.invocation // THREADS != b.invocation // THREADS:
        return not is_shared
    if a.barriers != b.barriers:
        return False
    if a.invocation // LANES != b.invocation // LANES:
        return True
    if a.wave_barriers != b.wave_barriers:
        return False
    tiles = sum(access.kind in (LOAD_TILE, STORE_TILE) for access in (a, b))
    return None if tiles == 2 else bool(tiles) or a.invocation != b.invocation


def generate_script(seed, is_shared):
    """Return each step's kind, each invocation's address (-1 if inactive), and whether the script has a race."""
    rng = random.Random(seed)
    kinds = rng.choices(range(7), [5, 3, 1, 1, 1, 3, 1], k=STEPS)
    addresses = np.full((STEPS, GROUPS * THREADS), -1, np.int32)
    barriers, wave_barriers = np.zeros((2, GROUPS * THREADS), int)
    history, has_race = [], False
    racing_step, density = rng.randrange(2 * STEPS), rng.choice([0.15, 0.4, 0.9])
    for step, kind in enumerate(kinds):
        size = THREADS if kind == BARRIER else LANES if kind >= LOAD_TILE else 1
        for first in rng.sample(range(0, GROUPS * THREADS, size), GROUPS * THREADS // size):
            invocations = slice(first, first + size)
            if rng.random() > (0.8 if kind >= WAVE_BARRIER else density):
                continue
            if kind >= WAVE_BARRIER:
                (barriers if kind == BARRIER else wave_barriers)[invocations] += 1
                addresses[step, invocations] = 0
                continue
            address = rng.randrange(0, ADDRESS_COUNT, size)
            access = Access(kind, {*range(address, address + size)}, first, barriers[first], wave_barriers[first])
            conflicts = [is_race(earlier, access, is_shared) for earlier in history]
            is_injected_race = conflicts.count(True) == 1 and step >= racing_step and not has_race
            if None not in conflicts and (True not in conflicts or is_injected_race):
                has_race |= is_injected_race
                history.append(access)
                addresses[step, invocations] = address
    return np.array(kinds, np.int32), addresses, has_race


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "buffer"])
def test_race_detection_matches_pairwise_comparison(is_shared):
    mismatches, count, race_count = [], int(os.environ.get("COOPC_EXAMPLES", 150)), 0
    for seed in range(count):
        kinds, addresses, has_race = generate_script(seed, is_shared)
        arguments = {"Kinds": kinds, "Addresses": addresses, "Sums": np.zeros(GROUPS * THREADS, np.uint32)}
        arguments |= {} if is_shared else {"memory": np.zeros(ADDRESS_COUNT, np.uint32)}
        rule = None
        try:
            execute_source(f"#define SHARED {is_shared:d}\n{SOURCE}", arguments, GROUPS, subgroup_size=LANES)
        except coopdsl.RunError as error:
            rule = error.diagnostics[0].rule
        race_count += has_race
        if rule != ("data-race" if has_race else None):
            mismatches.append((seed, rule))
    assert not mismatches
    assert count / 5 < race_count < count * 4 / 5
