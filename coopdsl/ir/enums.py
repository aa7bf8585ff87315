"""The enumerations that types and ops share. The numbers are SPIR-V's, and also the values of the language's enums."""

from enum import IntEnum, StrEnum
lazy from typing import Self


class _OpenEnum(IntEnum):
    """A program can cast any integer to these enums; the layout checks report a value that has no member."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        assert isinstance(value, int)
        member = int.__new__(cls, value)
        member._name_, member._value_ = str(value), value
        return member


class MemoryScope(_OpenEnum):
    CROSS_DEVICE = 0
    DEVICE = 1
    WORKGROUP = 2
    SUBGROUP = 3
    INVOCATION = 4
    QUEUE_FAMILY = 5


class MatrixUse(_OpenEnum):
    A = 0
    B = 1
    ACCUMULATOR = 2


class MatrixLayout(_OpenEnum):
    ROW_MAJOR = 0
    COLUMN_MAJOR = 1
    PACKED = 2


class ClampMode(_OpenEnum):
    UNDEFINED = 0
    CONSTANT = 1
    CLAMP_TO_EDGE = 2
    REPEAT = 3
    REPEAT_MIRRORED = 4


class AddressSpace(StrEnum):
    """Only a physical pointer is an address. All but local and shared pointers have a data layout."""

    LOCAL = "local"
    SHARED = "shared"
    STORAGE = "storage"
    UNIFORM = "uniform"
    PUSH = "push"
    PHYSICAL = "physical"


class GlobalKind(StrEnum):
    BUFFER = "buffer"
    PUSH = "push"
    SHARED = "shared"
    STATIC = "static"
    SPECIALIZATION = "spec"
