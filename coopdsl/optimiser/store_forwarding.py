"""The known value of each local variable at one point of a traversal, for store-to-load forwarding."""

from collections.abc import Sequence

from coopdsl.analysis.integers import get_in_bounds_index
from coopdsl.ir import Const, Value, get_pointer_type, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.types import Type, count_components, get_component_type

# Unknown, an entire value, or components by index. A component that is not listed comes from the entry `_BASE_VALUE`.
type KnownValue = Value | dict[int, KnownValue] | None
type Changes = dict[Value, KnownValue]
_BASE_VALUE = -1
_MAX_COMPONENTS = 1024


class StoreForwardingState:
    """Changes go in an undo log, so that a branch's cost is proportional to its stores, not to the known variables."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.known: Changes = {}
        self.undo_log: list[tuple[Value, KnownValue]] = []
        self.history: list[tuple[Value, KnownValue]] = []  # like `undo_log`, but it records each undo too

    def set_value(self, variable: Value, value: KnownValue) -> None:
        change = variable, self.known.get(variable)
        self.undo_log.append(change)
        self.history.append(change)
        self.known[variable] = value

    def get_changes_since(self, mark: int) -> Changes:
        return {variable: self.known[variable] for variable, _ in self.undo_log[mark:]}

    def undo_changes(self, mark: int) -> None:
        while len(self.undo_log) > mark:
            variable, previous = self.undo_log.pop()
            self.history.append((variable, self.known[variable]))
            self.known[variable] = previous

    def merge_paths(self, paths: Sequence[Changes]) -> None:
        """Apply the changes of the paths that join here. Of their new values, only constants are still in scope."""
        for variable in dict.fromkeys(variable for changes in paths for variable in changes):
            before = self.known.get(variable)
            first, *others = (changes.get(variable, before) for changes in paths)
            is_same = (first is before or isinstance(first, Const)) and all(other is first for other in others)
            self.set_value(variable, first if is_same else None)

    def record_store(self, target: Value, value: Value) -> None:
        variable, path, is_exact = _resolve_access_path(target)
        if variable.op is ops.VAR:
            self.set_value(
                variable, self._replace_component(self.known.get(variable), path, value if is_exact else None)
            )

    def forward_load(self, source: Value) -> Value | None:
        """Return the result of a load from `source`, if it is known."""
        if source.op is ops.VAR:
            known = self.known.get(source)
        else:
            variable, path, is_exact = _resolve_access_path(source)
            known = self.known.get(variable) if is_exact else None
            for index in path:
                known = self._get_component(known, index)
        return self._build_aggregate(known, get_pointer_type(source).pointee) if isinstance(known, dict) else known

    def _get_component(self, known: KnownValue, index: int) -> KnownValue:
        if isinstance(known, dict):
            return known[index] if index in known else self._get_component(known.get(_BASE_VALUE), index)
        return known and self.builder.emit_extract(known, index)

    def _build_aggregate(self, known: KnownValue, type: Type) -> Value | None:
        if not isinstance(known, dict):
            return known
        count = count_components(type)
        if count > _MAX_COMPONENTS or None in known.values() or (_BASE_VALUE not in known and len(known) < count):
            return None
        components = [
            self._build_aggregate(self._get_component(known, index), get_component_type(type, index))
            for index in range(count)
        ]
        return (
            self.builder.emit_construct(type, [component for component in components if component])
            if all(components)
            else None
        )

    def _replace_component(self, known: KnownValue, path: list[int], value: Value | None) -> KnownValue:
        if not path:
            return value
        components: dict[int, KnownValue] = (
            dict(known) if isinstance(known, dict) else {_BASE_VALUE: known} if known else {}
        )
        inner = self._get_component(known, path[0]) if len(path) > 1 else None
        components[path[0]] = self._replace_component(inner, path[1:], value)
        return components if len(components) <= _MAX_COMPONENTS else None


class JoinState:
    """The values that all paths to a join agree on. A path's cost is proportional to the changes since the last."""

    def __init__(self, state: StoreForwardingState) -> None:
        self.state = state
        self.path_count = 0
        self.changes: Changes = {}
        self._start = self._seen = len(state.history)

    def add_path(self) -> None:
        known, history = self.state.known, self.state.history
        if not self.path_count:
            self.changes = {variable: known[variable] for variable, _ in history[self._start :]}
        else:
            for variable, previous in history[self._seen :]:
                if self.changes.setdefault(variable, previous) is not known[variable]:
                    self.changes[variable] = None
        self.path_count += 1
        self._seen = len(history)


def _resolve_access_path(pointer: Value) -> tuple[Value, list[int], bool]:
    """Return the base pointer, the leading constant indices of the access chain, and whether those are all of it."""
    path: list[int] = []
    is_exact = True
    while pointer.op in ops.ADDRESSING:
        if pointer.op is ops.MEMBER:
            path.append(pointer.component_index)
        elif pointer.op is ops.ELEMENT and (index := get_in_bounds_index(pointer)) is not None:
            path.append(index)
        else:
            path, is_exact = [], False
        pointer = pointer.base
    return pointer, path[::-1], is_exact
