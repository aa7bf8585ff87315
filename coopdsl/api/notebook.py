"""Shows a kernel in a notebook, through rich."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from coopdsl.diagnostics import escape_unprintable
from coopdsl.diagnostics.pretty import render_diagnostics
lazy from coopdsl.compiler.compiled_module import CompiledModule


def render_kernel_summary(kernel: CompiledModule) -> Group:
    """Render the kernel's parameters, device requirements and warnings."""
    reflection = kernel.reflection
    rows = [("workgroup", " x ".join(map(str, reflection["workgroup_size"])))]
    rows += [("shared memory", f"{reflection['shared_bytes']:,} bytes")]
    for buffer in reflection["bindings"]:
        access = "writable" if buffer["writable"] else "read-only"
        rows += [(buffer["name"], f"{buffer['type']}, {access}, set {buffer['set']}, binding {buffer['binding']}")]
    for block in reflection["push_constants"]:
        fields = ", ".join(f"{field['type']} {field['name']}" for field in block.get("fields", ()))
        rows += [(block["name"], f"push constants: {fields or block['type']}")]
    rows += [("matrix", "{component} {rows} x {columns}, {use}, {scope}".format_map(m)) for m in reflection["matrices"]]
    rows += [("extension", name) for name in reflection["extensions"]]
    table = Table.grid(padding=(0, 2))
    for name, value in rows:
        table.add_row(Text(name, "cyan"), Text(value))
    title = f"{reflection['source_entry_point']} in {escape_unprintable(kernel.source.name)}"
    size = f": {len(kernel.spirv):,} bytes of SPIR-V {reflection['spirv_version']} for {reflection['target_env']}"
    return Group(Text.assemble((title, "bold"), size), table, render_diagnostics(kernel.diagnostics))
