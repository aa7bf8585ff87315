"""Enumerates, selects and opens Vulkan devices."""

import os
import threading
from functools import cache
from typing import Any

from coopdsl.runtime.device_selection import select_device_index
from coopdsl.runtime.vulkan.loader import Instance, make_no_driver_error, skip_exit_handlers
from coopdsl.runtime.vulkan.physical_device import PhysicalDevice
lazy from coopdsl.runtime.vulkan.device import Device

_lock = threading.RLock()
_open_devices: dict[PhysicalDevice, Device] = {}


@cache
def _enumerate_usable_devices(process_id: int) -> tuple[PhysicalDevice, ...]:
    """`process_id` is the cache key, so that a forked child creates its own instance."""
    if _enumerate_usable_devices.cache_info().currsize:
        skip_exit_handlers()
    instance = Instance()
    devices = [PhysicalDevice(instance, handle) for handle in instance.device_handles]
    if not any(device.is_usable for device in devices):
        raise make_no_driver_error("none has Vulkan 1.1 with compute" if devices else "no driver is installed")
    return tuple(sorted((device for device in devices if device.is_usable), key=lambda device: device.preference_rank))


def list_devices() -> list[PhysicalDevice]:
    """Return the devices, discrete GPUs first, or raise RunError if there are none."""
    with _lock:
        return list(_enumerate_usable_devices(os.getpid()))


def find_device(device: object = None) -> PhysicalDevice:
    """`device` is an index or a substring of a name. None means COOPC_VULKAN_DEVICE, else the first device."""
    devices = list_devices()
    return devices[select_device_index("Vulkan", [physical.name for physical in devices], device)]


def describe_device(device: object = None) -> dict[str, Any]:
    """Return the device's profile as JSON data."""
    return find_device(device).build_profile_data()


def open_device(device: object = None) -> Device:
    """Return the process's shared `Device` for the selector `device`. A closed or lost one is reopened."""
    if isinstance(device, Device):
        return device
    physical = find_device(device)
    with _lock:
        opened = _open_devices.get(physical)
        if opened is None or opened.context.is_closed or opened.context.is_lost:
            opened = _open_devices[physical] = Device(physical)
        return opened
