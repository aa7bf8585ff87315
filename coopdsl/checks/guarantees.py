"""Derives the guard, such as `if (n % 64 != 0) return;`, that a warning's help text suggests."""

from math import prod

from coopdsl.checks.abstract.synthetic_inputs import SyntheticInputs
from coopdsl.checks.search import CounterexampleSearch
from coopdsl.ir import Inst

_MAX_UNIFORMS = 8
_ITEMS_PER_INVOCATION = (1, 16)
_BUFFER_CONTENTS = (0, 1, -1, 2, 3, 17)


def find_required_multiples(search: CounterexampleSearch, key: tuple[Inst, str]) -> dict[str, int]:
    """Return the multiple that each uniform expression needs to avoid the finding `key`; empty if none suffices."""
    input_names: dict[str, None] = {}
    integer_uniforms: set[str] = set()

    def is_sufficient(default: int, multiples: dict[str, int]) -> bool:
        for offset in (0, 2 * default):  # the second sample reaches later workgroups and iterations
            overrides = {name: offset + multiple for name, multiple in multiples.items()}
            synthetic_inputs = SyntheticInputs(offset + default, _BUFFER_CONTENTS, overrides=overrides)
            if not search.is_refuted(key, synthetic_inputs):
                return False
            input_names.update(dict.fromkeys(synthetic_inputs.values_by_name))
            integer_uniforms.update(synthetic_inputs.integer_uniforms)
        return True

    invocation_count = prod(search.candidates.module.get_workgroup_size())
    candidates = (invocation_count * item_count for item_count in _ITEMS_PER_INVOCATION)
    common_multiple = next((multiple for multiple in candidates if is_sufficient(multiple, {})), None)
    if common_multiple is None or len(input_names) > _MAX_UNIFORMS:
        return {}
    multiples = dict.fromkeys(input_names, common_multiple)
    for name in multiples:
        if is_sufficient(common_multiple, multiples | {name: 1}):
            multiples[name] = 1
        while multiples[name] % 2 == 0 and is_sufficient(common_multiple, multiples | {name: multiples[name] // 2}):
            multiples[name] //= 2
    required = {name: multiple for name, multiple in multiples.items() if multiple > 1}
    return {name.strip("`"): multiple for name, multiple in required.items()} if integer_uniforms >= {*required} else {}
