"""Passes that rewrite the IR into what SPIR-V can express."""
