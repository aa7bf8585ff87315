"""What a host needs to know about a kernel, as plain data. The schema is in docs/reference/reflection.md."""

lazy from typing import Any

from coopdsl.ir import Global, Module, get_pointer_type, types
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.layout import get_array_stride, get_component_stride, get_type_layout, round_up
from coopdsl.ir.types import Array, Buffer, DataLayout, Struct, Type
from coopdsl.spirv.emitter import MATRIX_ALIGNMENT
from coopdsl.spirv.generate import Binary
from coopdsl.spirv.kernel_arguments import list_kernel_arguments
from coopdsl.spirv.requirements import collect_features, get_assumed_subgroup_size, requires_full_subgroups
from coopdsl.target.environment import Target

SCHEMA_VERSION = 1


def build_reflection(module: Module, binary: Binary, target: Target) -> dict[str, Any]:
    def filter_globals(kind: GlobalKind) -> list[Global]:
        return [variable for variable in module.globals if variable.kind is kind]

    arguments = list_kernel_arguments(module) if target.is_opencl else []
    subgroup_size = get_assumed_subgroup_size(module, binary)
    return {
        "version": SCHEMA_VERSION,
        "entry_point": module.entry.name if target.is_opencl else "main",
        "source_entry_point": module.entry.name,
        "target_env": target.environment,
        "spirv_version": f"1.{binary.version >> 8 & 0xFF}",
        "workgroup_size": module.get_workgroup_size(),
        "subgroup_size": subgroup_size,
        "require_full_subgroups": not target.is_opencl and requires_full_subgroups(module, binary, subgroup_size),
        "shared_bytes": sum(
            round_up(compute_shared_bytes(variable), MATRIX_ALIGNMENT if variable in binary.padded_variables else 1)
            for variable in filter_globals(GlobalKind.SHARED)
            if variable in binary.used_globals
        ),
        "capabilities": binary.capabilities,
        "extensions": binary.extensions,
        "features": [] if target.is_opencl else collect_features(module, binary),
        "properties": [f"shaderSignedZeroInfNanPreserveFloat{width}" for width in binary.float_control_widths],
        "bindings": [
            _describe_binding(variable, variable in binary.used_globals)
            for variable in filter_globals(GlobalKind.BUFFER)
        ],
        "push_constants": [
            _describe_push_block(variable, variable in binary.used_globals)
            for variable in filter_globals(GlobalKind.PUSH)
        ],
        "specialization_constants": [
            {"name": v.name, "id": v.binding, "type": v.type.name, "default": v.default and v.default.value}
            for v in filter_globals(GlobalKind.SPECIALIZATION)
        ],
        "arguments": [
            {"index": i, "name": a.name, "kind": a.kind, "type": a.type.name} for i, a in enumerate(arguments)
        ],
        "matrices": [
            {
                "component": m.element.name,
                "scope": types.SCOPE_NAMES[m.scope],
                "rows": m.rows,
                "columns": m.columns,
                "use": types.USE_NAMES[m.use],
            }
            for m in binary.matrix_types
        ],
    }


def compute_shared_bytes(variable: Global) -> int:
    return get_type_layout(get_pointer_type(variable).pointee, types.STD430).size


def _describe_binding(variable: Global, used: bool) -> dict[str, Any]:
    buffer = variable.type.element if isinstance(variable.type, Array) else variable.type
    assert isinstance(buffer, Buffer)
    return {
        "name": variable.name,
        "set": variable.set,
        "binding": variable.binding,
        "count": types.count_components(variable.type) or 1,
        "kind": "uniform_buffer" if buffer.is_uniform else "storage_buffer",
        "writable": buffer.is_writable,
        "used": used,
        "layout": buffer.layout.rule,
        **_describe_type(buffer.element, buffer.layout),
        "stride": None if buffer.is_uniform else get_array_stride(buffer.element, buffer.layout),
    }


def _describe_push_block(variable: Global, used: bool) -> dict[str, Any]:
    pointer_type = get_pointer_type(variable)
    assert pointer_type.layout
    return {
        "name": variable.name,
        "used": used,
        "layout": pointer_type.layout.rule,
        **_describe_type(pointer_type.pointee, pointer_type.layout),
    }


def _describe_type(type: Type, layout: DataLayout) -> dict[str, Any]:
    size, _, offsets = get_type_layout(type, layout)
    description: dict[str, Any] = {"type": type.name, "size": size}
    if isinstance(type, Struct):
        description["fields"] = [
            {
                "name": field.name,
                "offset": offset,
                **_describe_type(field.type, layout.with_major_order(field.row_major)),
            }
            for field, offset in zip(type.fields, offsets, strict=True)
            if get_type_layout(field.type, layout).size
        ]
    elif isinstance(type, Array):
        description |= {
            "length": type.length,
            "array_stride": get_array_stride(type.element, layout),
            "element": _describe_type(type.element, layout),
        }
    elif isinstance(type, types.Matrix):
        description |= {"row_major": layout.row_major, "matrix_stride": get_component_stride(type, layout)}
    return description
