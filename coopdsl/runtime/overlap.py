"""Checks that a run's arguments satisfy `no_alias`."""

from itertools import combinations

from coopdsl.runtime.arguments.binding import BoundArguments
from coopdsl.runtime.arguments.memory import make_argument_error


def check_no_overlap(bound: BoundArguments) -> None:
    """Raises RunError if an argument that the kernel writes overlaps an argument of another binding."""
    descriptors = {
        argument: (variable.set, variable.binding, index)
        for variable, arguments in bound.buffers.items()
        for index, argument in enumerate(arguments)
    }
    for allocation in bound.allocations:
        for first, second in combinations(allocation.slices, 2):
            overlaps = first.offset < second.offset + second.size and second.offset < first.offset + first.size
            is_same_descriptor = descriptors.get(first, first) == descriptors.get(second, second)
            if overlaps and (first.writable or second.writable) and not is_same_descriptor:
                message = f"`{first.name}` and `{second.name}` overlap, but the kernel was compiled with `no_alias`"
                raise make_argument_error(message, second.span, "pass separate arrays, or compile without `no_alias`")
