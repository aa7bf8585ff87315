"""`coopc build`: `manifest` reads a coopc.toml, `variants` expands it, and `builder` compiles the stale variants."""
