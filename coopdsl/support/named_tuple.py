"""`typing.NamedTuple` for the modules that every compile loads. Importing `typing` would add 8% to a whole compile.

Unlike the original, it evaluates the annotations at once, so they cannot be forward references.
"""

from collections import namedtuple

__all__ = ["NamedTuple"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, namespace):
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            annotations = namespace["__annotate_func__"](1)
            defaults = [namespace.pop(field) for field in annotations if field in namespace]
            fields = namedtuple(name, annotations, defaults=defaults)
            return type(name, (fields,), namespace | {"__slots__": ()})

    class NamedTuple(metaclass=_NamedTupleType):
        pass
