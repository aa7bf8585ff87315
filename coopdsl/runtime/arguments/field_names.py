"""Checks that a structured array's field names agree with the kernel's scalars that they supply."""

import re
from collections.abc import Iterable, Iterator

from coopdsl.ir import types
from coopdsl.ir.layout import has_storage
from coopdsl.ir.types import Array, Struct, Type, Vector

type FieldPath = tuple[str, ...]

_COLOUR_COMPONENTS = frozendict(zip("rgba", "xyzw", strict=True))


def list_field_paths(type: Type, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the field and component names that lead to each scalar of `type`, in the order of memory."""
    if isinstance(type, Struct):
        for field in type.fields:
            if has_storage(field.type):
                yield from list_field_paths(field.type, (*path, field.name))
    elif isinstance(type, Array):
        yield from list(list_field_paths(type.element, path)) * types.count_components(type)
    elif isinstance(type, Vector) and types.count_components(type) <= 4:
        yield from ((*path, component) for component in "xyzw"[: types.count_components(type)])
    else:
        yield from [path] * (types.count_scalars(type) if isinstance(type, types.Matrix) else 1)


def find_misplaced_field(pairs: Iterable[tuple[FieldPath, FieldPath]], element: Type) -> str | None:
    """Describe the first (host path, kernel path) pair in which the host uses a name of another part of `element`.

    Fields whose names `element` does not have are matched by position. An empty kernel path is padding.
    """
    exact_names = {name for path in set(list_field_paths(element)) for name in path}
    # Case and underscores do not count, unless they tell two of the kernel's names apart.
    normalise = _normalise_name if len(set(map(_normalise_name, exact_names))) == len(exact_names) else str
    known_names = set(map(normalise, exact_names))
    for host_path, kernel_path in dict.fromkeys(pairs):
        names = []
        for name in host_path:
            words = list(map(normalise, re.split(r"[._]", name)))  # a flattened path, such as `inner_x`
            names += words if normalise(name) not in known_names and known_names >= {*words} else [normalise(name)]
        if isinstance(element, Vector):
            names = [_COLOUR_COMPONENTS.get(name, name) for name in names]
        remaining = map(normalise, kernel_path)
        if not all(name in remaining for name in names if name in known_names):  # a subsequence test
            target = f"`{'.'.join(kernel_path)}`" if kernel_path else "padding"
            return f"field `{'.'.join(host_path)}` is in the position of {target}"
    return None


def _normalise_name(name: str) -> str:
    return name.replace("_", "").casefold()
