"""Creates `Options` for every interface, and asks a driver for the profile of the device `auto`."""

from collections.abc import Mapping
lazy from typing import Any

from coopdsl.target.options import Options
lazy from coopdsl.runtime import opencl, vulkan
lazy from coopdsl.target.profile import Profile, find_profile


def resolve_profile(device: object, target_env: str | None) -> Profile:
    """Like `find_profile`, but `auto` is the profile of the default device for `target_env`."""
    if device == "auto":
        return opencl.open_device().profile if target_env == "opencl" else find_profile(vulkan.describe_device())
    return find_profile(device)


def create_options(
    entry: str | None = None, defines: Mapping[str, object] | None = None, device: object = None, **options: Any
) -> Options:
    profile = None if device is None else resolve_profile(device, options.get("target_env"))
    return Options(entry, defines, profile, **options)
