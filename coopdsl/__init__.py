"""A compiler for Slang's compute subset with cooperative matrices, to SPIR-V for Vulkan and OpenCL."""

from coopdsl.support.version import __version__
lazy from coopdsl.api.compile import compile, compile_file
lazy from coopdsl.api.kernel import Kernel
lazy from coopdsl.diagnostics import CompileError, Diagnostic, RunError

__all__ = ["CompileError", "Diagnostic", "Kernel", "RunError", "__version__", "compile", "compile_file"]
