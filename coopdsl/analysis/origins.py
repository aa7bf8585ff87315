"""The data dependencies of a value, which show whether the program or its inputs determine it."""

from collections.abc import Iterable

from coopdsl.analysis.data_flow import DataFlow, Phi
from coopdsl.ir import Const, Value, ops

_TRANSPARENT_OPS = (ops.EXTRACT, ops.CONSTRUCT, ops.INDEX, ops.WAVE_FIRST)


def collect_dependencies(flow: DataFlow, values: Iterable[Value], stop_at: tuple[ops.Op, ...] = ()) -> list[Value]:
    """Return `values` and their transitive operands, except addresses of loads and conditions of selects."""
    dependencies = list(dict.fromkeys(map(flow.get_definition, values)))
    seen = set(dependencies)
    for value in dependencies:
        if _is_derived(value) and value.op not in stop_at:
            operands = (value.if_true, value.if_false) if value.op is ops.SELECT else value.args
            for source in map(flow.get_definition, operands):
                if source not in seen:
                    seen.add(source)
                    dependencies.append(source)
    return dependencies


def is_input_independent(dependencies: Iterable[Value]) -> bool:
    """Return whether a result of `collect_dependencies` has no value from memory or from the host."""
    return all(_is_derived(source) or isinstance(source, Const) or source.op is ops.BUILTIN for source in dependencies)


def is_selection(value: Value) -> bool:
    return value.op is ops.SELECT or (isinstance(value, Phi) and not value.loop)


def is_loop_phi(value: Value) -> bool:
    return isinstance(value, Phi) and value.loop is not None


def _is_derived(value: Value) -> bool:
    return value.op.is_elementwise or value.op in _TRANSPARENT_OPS if value.op else isinstance(value, Phi)
