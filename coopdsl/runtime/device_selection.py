"""Device selection and limit checks that the Vulkan and OpenCL back ends share."""

import os
import re
from collections.abc import Sequence
from math import prod

from coopdsl.diagnostics import Diagnostic, RunError
from coopdsl.diagnostics.source import NO_SPAN, Span
lazy from coopdsl.target.profile import Profile

_MIN_MODEL_DIGITS = 3


def make_run_error(
    rule: str, message: str, span: Span = NO_SPAN, help: str = "", notes: Sequence[str] = ()
) -> RunError:
    return RunError([Diagnostic(rule, message, span, help=help, notes=notes)])


def select_device_index(api: str, names: Sequence[str], selector: object) -> int:
    """`selector` is an index or a substring of a name. None means `COOPC_<API>_DEVICE`, else the first device."""
    if selector is None:
        selector = os.environ.get(f"COOPC_{api.upper()}_DEVICE") or 0
    text = str(selector).lower()
    if text in map(str, range(len(names))):
        return int(text)
    # A model number such as "4090" must not be part of a longer number. An `int`, or a short number, is an index.
    is_number = text.lstrip("-").isdigit()
    if not isinstance(selector, int) and not (is_number and len(text) < _MIN_MODEL_DIGITS):
        pattern = rf"(?<!\d){text}(?!\d)" if is_number else re.escape(text)
        for index, name in enumerate(names):
            if re.search(pattern, name.lower()):
                return index
    device_list = "; ".join(f"{index}: {name}" for index, name in enumerate(names))
    raise make_run_error("no-device", f"there is no {api} device `{selector}`; this machine has {device_list}")


def check_workgroup(
    profile: Profile, size: Sequence[int], max_size: Sequence[int], shared_bytes: int, span: Span
) -> None:
    if prod(size) > profile.max_invocations or any(
        extent > limit for extent, limit in zip(size, max_size, strict=False)
    ):
        message = (
            f"a workgroup of {'x'.join(map(str, size))} is too large for {profile.name}, which allows "
            f"{'x'.join(map(str, max_size[:3]))} and {profile.max_invocations} invocations in all"
        )
        raise make_run_error("device-lacks", message, span)
    if shared_bytes > profile.shared_bytes:
        message = (
            f"the kernel needs {shared_bytes} bytes of shared memory, and {profile.name} has {profile.shared_bytes}"
        )
        raise make_run_error("device-lacks", message, span)
