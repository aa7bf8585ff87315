"""Runs kernels on OpenCL devices that take SPIR-V, through pyopencl."""

lazy from coopdsl.runtime.opencl.device import list_devices, open_device

__all__ = ["list_devices", "open_device"]
