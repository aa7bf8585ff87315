"""The pipeline, the compiled module, and its output formats."""
