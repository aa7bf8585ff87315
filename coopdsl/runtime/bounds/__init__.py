"""Bounds checks for runs on a device.

Each access to a buffer or through a pointer has a condition, as IR, under which it is in bounds (`conditions`). The
host evaluates the conditions over the ranges that a run's arguments allow (`proof`). If they all hold, the module runs
unchanged; otherwise a variant runs in which the remaining accesses are guarded (`guards`).
"""
