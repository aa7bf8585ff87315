"""Runs kernels: on the reference executor, on Vulkan and on OpenCL."""
