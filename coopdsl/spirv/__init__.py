"""SPIR-V emission for the Vulkan and OpenCL execution environments, disassembly and validation."""
