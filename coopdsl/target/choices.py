"""The keys of `Options.choices`, each of which overrides a heuristic, and the values that the tuner tries."""

OPTIMISER_CHOICES: dict[str, tuple[int, ...]] = {
    "unroll": (1, 2, 4, 8),  # steps of the K loop in each iteration
    "version": (0, 1),  # whether tensor and checked accesses get an unclamped path
    "fuse": (0, 1),  # whether maps are fused
    "narrow": (0, 1),  # whether the results of row and column reductions are kept narrow
}
LOWERING_CHOICES: dict[str, tuple[int, ...]] = {
    "tiled": (0, 1),  # whether to use subgroup fragments although the device has workgroup scope
    "fragment": (0, 1),  # the index among equally suitable fragment shapes, from the largest
    "prefetch": (1, 0),  # whether a K loop loads the next operands during the current multiply-add
    "split_rows": (1, 0),  # whether each subgroup has whole rows in a chain of multiply-adds and row reductions
    "stages": (1, 2),  # the shared buffers of a pipelined K loop; with two, a step needs one barrier
    "transpose": (0, 1),  # whether a pipelined K loop makes K contiguous in shared memory
}
