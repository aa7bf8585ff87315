"""Runs kernels on Vulkan devices, through ctypes. docs/guide/running.md shows its use."""

from coopdsl.runtime.vulkan.discovery import describe_device, find_device, list_devices, open_device

__all__ = ["describe_device", "find_device", "list_devices", "open_device"]
