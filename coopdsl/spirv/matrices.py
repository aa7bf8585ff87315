"""Instructions for cooperative matrices and tensors, in order of preference KHR, NV, EXT; and INTEL on OpenCL."""

from collections.abc import Iterator
from contextlib import contextmanager

from coopdsl.diagnostics import create_error
from coopdsl.ir import Inst, Value, get_base_pointer, get_matrix_type, get_pointer_type, make_zero, ops, types
from coopdsl.ir.attributes import ReduceKind, TensorSetter
from coopdsl.ir.enums import AddressSpace, MatrixLayout, MatrixUse
from coopdsl.ir.types import BF16, TF32, U32, USE_NAMES, Array, CoopMat, TensorLayout, get_element_type
from coopdsl.spirv.emitter import Emitter, register_handler
from coopdsl.spirv.memory import build_memory_operands, emit_pointer
from coopdsl.target.environment import EXT, INTEL, NV2, make_device_required_error, make_dynamic_resource_error
lazy from coopdsl.spirv.callbacks import emit_callback

_LAYOUTS = {
    MatrixLayout.ROW_MAJOR: "RowMajorKHR",
    MatrixLayout.COLUMN_MAJOR: "ColumnMajorKHR",
    MatrixLayout.PACKED: "PackedINTEL",
}
_REDUCTIONS = {
    ReduceKind.ROW: ["Row"],
    ReduceKind.COLUMN: ["Column"],
    ReduceKind.ROW_AND_COLUMN: ["Row", "Column"],
    ReduceKind.TWO_BY_TWO: ["2x2"],
}


@contextmanager
def _set_error_context(emitter: Emitter, text: str) -> Iterator[None]:
    outer_context, emitter.assembler.error_context = emitter.assembler.error_context, text
    yield
    emitter.assembler.error_context = outer_context


def _emit_base_pointer(emitter: Emitter, pointer: Value) -> int:
    if not emitter.is_address(get_pointer_type(pointer)):
        if pointer.op is not ops.ELEMENT or not isinstance(get_pointer_type(pointer.base).pointee, Array):
            if get_base_pointer(pointer).op is ops.LOAD:
                raise make_dynamic_resource_error(emitter.assembler.span)
            raise create_error("matrix-memory", "a matrix's pointer must point into an array", emitter.assembler.span)
    return emit_pointer(emitter, pointer)


def _get_layout_id(emitter: Emitter, layout: MatrixLayout) -> int:
    with _set_error_context(emitter, "the packed layout"):
        return emitter.get_uint_id(emitter.assembler.get_enumerant("CooperativeMatrixLayout", _LAYOUTS[layout]))


def _emit_stride(emitter: Emitter, stride: Value) -> int:
    return emitter.emit_scaled_index(stride) if emitter.target.is_opencl else emitter.get_id(stride)


def _emit_load_or_store(emitter: Emitter, name: str, inst: Inst, operands: list[int]) -> int | None:
    if inst.type is not types.VOID:
        return emitter.emit_value(name, inst.type, *operands)
    emitter.emit_statement(name, *operands)
    return None


@register_handler(ops.MAT_LOAD, ops.MAT_STORE)
def _emit_matrix_access(emitter: Emitter, inst: Inst) -> int | None:
    writes = inst.op is ops.MAT_STORE
    pointer, stride, bounds = inst.pointer, inst.stride, inst.bounds
    stored = [inst.stored_value] if writes else []
    emitter.get_type_id(stored[0].type if writes else inst.type)
    layout, scope = inst.matrix_access.layout, inst.matrix_access.coherence
    operands = [
        _emit_base_pointer(emitter, pointer),
        *emitter.get_ids(bounds[:2] + stored),
        _get_layout_id(emitter, layout),
        *emitter.get_ids(bounds[2:]),
        _emit_stride(emitter, stride),
    ]
    if emitter.target.is_opencl:
        # LLVM's translator, which OpenCL drivers are built on, parses an alignment here as an id and crashes.
        operands.append(
            emitter.assembler.get_mask("MemoryAccess", emitter.get_access_operands(pointer, writes, scope)[0])
        )
    else:
        operands += build_memory_operands(emitter, pointer, writes, scope)
    name = f"CooperativeMatrix{'Store' if writes else 'Load'}{'CheckedINTEL' if bounds else 'KHR'}"
    with _set_error_context(emitter, "a checked load or store"):
        return _emit_load_or_store(emitter, name, inst, operands)


@register_handler(ops.MAT_FILL_CHECKED)
def _emit_checked_fill(emitter: Emitter, inst: Inst) -> int:
    with _set_error_context(emitter, "`FillChecked`"):
        return emitter.emit_value(
            "CooperativeMatrixConstructCheckedINTEL", inst.type, *emitter.get_ids([*inst.bounds, inst.operand])
        )


@register_handler(ops.MAT_PREFETCH)
def _emit_prefetch(emitter: Emitter, inst: Inst) -> None:
    """A prefetch is only a hint, so it is omitted on Vulkan, which has no such instruction."""
    pointer, stride = inst.pointer, inst.stride
    layout, cache_level, type = inst.prefetch
    if emitter.target.is_opencl:
        operands = [
            emitter.get_uint_id(type.rows),
            emitter.get_uint_id(type.columns),
            cache_level,
            _get_layout_id(emitter, layout),
            _emit_stride(emitter, stride),
        ]
        with _set_error_context(emitter, "`Prefetch`"):
            emitter.emit_statement("CooperativeMatrixPrefetchINTEL", _emit_base_pointer(emitter, pointer), *operands)


@register_handler(ops.MAT_LENGTH)
def _emit_length(emitter: Emitter, inst: Inst) -> int:
    return emitter.emit_value("CooperativeMatrixLengthKHR", U32, emitter.get_type_id(inst.queried_matrix))


@register_handler(ops.MAT_COORDINATE)
def _emit_coordinate(emitter: Emitter, inst: Inst) -> int:
    name = "GetElementCoordINTEL" if emitter.target.is_opencl else "GetCoordinateEXT"
    with _set_error_context(emitter, "an element's row and column"):
        return emitter.emit_value(
            f"CooperativeMatrix{name}",
            inst.type,
            emitter.get_id(make_zero(inst.queried_matrix)),
            emitter.get_id(inst.index),
        )


@register_handler(ops.MAT_MULADD)
def _emit_multiply_add(emitter: Emitter, inst: Inst) -> int:
    a, b, c, result = elements = [get_element_type(value.type) for value in (inst.left, inst.right, inst.addend, inst)]
    operands = emitter.get_ids(inst.args)
    flags = [
        f"Matrix{operand_name}SignedComponentsKHR"
        for operand_name, element in zip(("A", "B", "C", "Result"), elements, strict=True)
        if element.is_signed
    ]
    flags += ["SaturatingAccumulationKHR"] * (inst.is_saturating and result.is_integer)
    flags += ["MatrixAAndBTF32ComponentsINTEL"] * (a is TF32)
    if BF16 in emitter.declarations.emulated_float_types:
        if (a is BF16) != (b is BF16):
            raise make_device_required_error("a product of `BFloat16` with another type", inst.span)
        flags += [
            f"Matrix{operand_name}BFloat16ComponentsINTEL"
            for operand_name, element in (("AAndB", a), ("C", c), ("Result", result))
            if element is BF16
        ]
    with _set_error_context(emitter, f"a multiply-add of `{a}`"):
        mask = [emitter.assembler.get_mask("CooperativeMatrixOperands", flags)] if flags else []
    return emitter.emit_value("CooperativeMatrixMulAddKHR", inst.type, *operands, *mask)


def select_use_conversion(emitter: Emitter, source: CoopMat, target: CoopMat) -> str:
    """Return the instruction that changes only a matrix's use, and declare the capability for any change of use."""
    emitter.get_type_id(target)
    # Not `has_nv_matrix2`: if only the SPIR-V version is too old, the assembler reports that.
    has_nv, has_ext = emitter.target.has_extension(NV2), emitter.capabilities.has_maintenance1
    if source.use is not MatrixUse.ACCUMULATOR and (target.use is not MatrixUse.ACCUMULATOR or not has_ext):
        raise make_device_required_error(
            f"turning a `{USE_NAMES[source.use]}` into a `{USE_NAMES[target.use]}`", emitter.assembler.span
        )
    if not has_nv and not has_ext:
        raise emitter.target.make_missing_extension_error((NV2, EXT), "changing a matrix's use", emitter.assembler.span)
    uses_nv = has_nv and source.use is MatrixUse.ACCUMULATOR
    with _set_error_context(emitter, "changing a matrix's use"):
        emitter.assembler.require_capability("CooperativeMatrixConversions" + ("NV" if uses_nv else "EXT"))
    return "CooperativeMatrixConvertNV" if uses_nv else "CooperativeMatrixConvertUseEXT"


@register_handler(ops.MAT_TRANSPOSE)
def _emit_transpose(emitter: Emitter, inst: Inst) -> int:
    value = emitter.get_id(inst.operand)
    name = select_use_conversion(emitter, get_matrix_type(inst.operand), get_matrix_type(inst))
    if name.endswith("NV"):
        return emitter.emit_value("CooperativeMatrixTransposeNV", inst.type, value)
    result = emitter.emit_value(name, inst.type, value)
    emitter.assembler.add_decoration(result, "CooperativeMatrixTransposeEXT")
    return result


@register_handler(ops.MAT_REDUCE)
def _emit_reduction(emitter: Emitter, inst: Inst) -> int:
    function, _ = emit_callback(emitter, inst, has_extra_operands=False)
    with _set_error_context(emitter, "a reduction"):
        mask = emitter.assembler.get_mask("CooperativeMatrixReduce", _REDUCTIONS[inst.reduction.kind])
        return emitter.emit_value("CooperativeMatrixReduceNV", inst.type, emitter.get_id(inst.operand), mask, function)


@register_handler(ops.MAT_MAP)
def _emit_map(emitter: Emitter, inst: Inst) -> int:
    if emitter.target.is_opencl and not emitter.capabilities.has_nv_matrix2:
        raise emitter.target.make_missing_extension_error((NV2, INTEL), "`MapElement` with rows and columns", inst.span)
    function, extra_operands = emit_callback(emitter, inst, has_extra_operands=True)
    first, *others = emitter.get_ids(inst.arguments)
    with _set_error_context(emitter, "`MapElement` with rows and columns"):
        return emitter.emit_value(
            "CooperativeMatrixPerElementOpNV", inst.type, first, function, *others, *extra_operands
        )


@register_handler(ops.TENSOR_CREATE, ops.TENSOR_SET)
def _emit_tensor_setter(emitter: Emitter, inst: Inst) -> int:
    kind = "TensorLayout" if isinstance(inst.type, TensorLayout) else "TensorView"
    name = f"Create{kind}"
    if inst.op is ops.TENSOR_SET:
        name = f"{kind}{'' if inst.tensor_setter is TensorSetter.SLICE else 'Set'}{inst.tensor_setter}"
    with _set_error_context(emitter, "tensor addressing"):
        return emitter.emit_value(f"{name}NV", inst.type, *emitter.get_ids(inst.args))


@register_handler(ops.TENSOR_LOAD, ops.TENSOR_STORE)
def _emit_tensor_access(emitter: Emitter, inst: Inst) -> int | None:
    pointer, writes = inst.pointer, inst.op is ops.TENSOR_STORE
    if emitter.target.is_opencl and get_pointer_type(pointer).space is not AddressSpace.SHARED:
        raise make_device_required_error("a tensor load or store on OpenCL's global memory", inst.span)
    flags, ids = (["TensorView"], [emitter.get_id(inst.tensor_view)]) if inst.tensor_view else ([], [])
    if inst.blocks:
        flags.append("DecodeFunc")
        ids.append(emit_callback(emitter, inst, has_extra_operands=False)[0])
    operands = [
        _emit_base_pointer(emitter, pointer),
        *emitter.get_ids([inst.stored_value if writes else inst.fallback, inst.tensor_layout]),
        *build_memory_operands(emitter, pointer, writes, always=True),
    ]
    with _set_error_context(emitter, "a tensor load or store"):
        operands += [emitter.assembler.get_mask("TensorAddressingOperands", flags), *ids]
        return _emit_load_or_store(emitter, f"CooperativeMatrix{'Store' if writes else 'Load'}TensorNV", inst, operands)
