"""Tables that tools/generate_spirv_tables.py generates."""
