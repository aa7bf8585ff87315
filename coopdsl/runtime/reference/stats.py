"""Execution statistics: operation counts, memory traffic and bank conflicts."""

from collections import Counter
from typing import Any

import numpy as np
lazy from rich.console import Group
lazy from rich.table import Table
lazy from rich.text import Text

from coopdsl.runtime.reference.values import LaneArray

BANK_COUNT, BANK_BYTES = 32, 4
PHASE_BYTES = BANK_COUNT * BANK_BYTES
MAX_ACCESS_BYTES = 16


class MemoryTraffic:
    """`reads` and `writes` count accesses by their width in bytes."""

    def __init__(self) -> None:
        self.reads: Counter[int] = Counter()
        self.writes: Counter[int] = Counter()

    def build_summary(self) -> dict[str, Any]:
        return {
            "bytes_read": sum(width * count for width, count in self.reads.items()),
            "bytes_written": sum(width * count for width, count in self.writes.items()),
            "reads": dict(sorted((+self.reads).items())),
            "writes": dict(sorted((+self.writes).items())),
        }


class Stats:
    """Totals over the whole dispatch."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(
            ("workgroups", "multiply_adds", "scalar_multiplies", "barriers", "subgroup_barriers", "bank_conflicts"), 0
        )
        self.buffers: dict[str, MemoryTraffic] = {}
        self.shared = MemoryTraffic()

    def build_summary(self) -> StatsSummary:
        buffers = {name: traffic.build_summary() for name, traffic in self.buffers.items()}
        return StatsSummary(self.counts, buffers=buffers, shared=self.shared.build_summary())


class StatsSummary(dict[str, Any]):
    """The result of a run with `stats=True`: a plain dict that rich renders as tables."""

    def __rich__(self) -> object:
        counts = Table.grid(padding=(0, 2))
        counts.add_column()
        counts.add_column(justify="right")
        for name, count in self.items():
            if isinstance(count, int):
                counts.add_row(name.replace("multiply_", "multiply-").replace("_", " "), f"{count:,}")
        memory = Table("memory", box=None, pad_edge=False)
        for heading in ("bytes read", "reads by width", "bytes written", "writes by width"):
            memory.add_column(heading, justify="right")
        for name, traffic in (*self["buffers"].items(), ("shared memory", self["shared"])):
            reads, writes = (
                ", ".join(f"{count:,} x {width} B" for width, count in traffic[key].items())
                for key in ("reads", "writes")
            )
            memory.add_row(Text(name), f"{traffic['bytes_read']:,}", reads, f"{traffic['bytes_written']:,}", writes)
        return Group(counts, "", memory)


def count_bank_conflicts(starts: LaneArray, active: LaneArray, width: int) -> int:
    """Return the extra passes that accesses of `width` bytes need. Each row of `starts` is a request, in issue order.

    A request is served in phases of 128 bytes. A phase takes one pass for each distinct word in its busiest bank.
    """
    words_per_access = -(-width // BANK_BYTES)
    accesses_per_phase = max(1, BANK_COUNT // (1 << (words_per_access - 1).bit_length()))
    padded = np.pad(
        np.where(active, starts, -1), ((0, 0), (0, -starts.shape[1] % accesses_per_phase)), constant_values=-1
    )
    phases = padded.reshape(-1, accesses_per_phase, 1)
    words = np.where(phases < 0, -1, phases // BANK_BYTES + np.arange(words_per_access)).reshape(len(phases), -1)
    words.sort(axis=1)
    distinct = words >= 0
    distinct[:, 1:] &= words[:, 1:] != words[:, :-1]
    slots = (np.arange(len(words))[:, None] * BANK_COUNT + words % BANK_COUNT)[distinct]
    passes = np.bincount(slots, minlength=len(words) * BANK_COUNT).reshape(-1, BANK_COUNT).max(axis=1)
    return int(np.maximum(passes - 1, 0).sum())
