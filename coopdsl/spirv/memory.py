"""Instructions for variables, pointers, loads, stores and atomics."""

from coopdsl.diagnostics import create_error
from coopdsl.ir import (
    Global,
    Inst,
    Value,
    get_base_pointer,
    get_pointer_type,
    is_volatile,
    make_number,
    make_uint,
    make_zero,
    ops,
    types,
)
from coopdsl.ir.attributes import Combiner
from coopdsl.ir.enums import AddressSpace, GlobalKind, MemoryScope
from coopdsl.ir.layout import (
    get_array_stride,
    get_component_stride,
    get_stored_fields,
    get_stored_type,
    get_type_layout,
)
from coopdsl.ir.types import CoopMat, Pointer, Struct, get_element_type
from coopdsl.spirv.emitter import Emitter, register_handler
from coopdsl.target.environment import make_dynamic_resource_error


@register_handler(ops.VAR)
def _emit_variable(emitter: Emitter, inst: Inst) -> int:
    type = emitter.get_type_id(get_pointer_type(inst).pointee)
    if inst in emitter.private_variables and not emitter.target.is_opencl:
        emitter.private_variables[inst] = emitter.declare_global_variable("Private", type, inst.variable_name)
        return emitter.private_variables[inst]
    variable = emitter.declare_local_variable(type)
    if inst.variable_name and emitter.debug:
        emitter.assembler.add_debug_name(variable, inst.variable_name)
    return variable


@register_handler(*ops.ADDRESSING)
def _emit_addressing(emitter: Emitter, inst: Inst) -> int | None:
    base = inst.base
    pointer_type = get_pointer_type(base)
    if not emitter.is_address(pointer_type):
        return None
    assert pointer_type.layout
    if inst.op is ops.MEMBER:
        return emitter.emit_address_offset(
            base,
            make_uint(1),
            get_type_layout(pointer_type.pointee, pointer_type.layout).offsets[inst.component_index],
            inst.type,
        )
    stride = (get_array_stride if inst.op is ops.OFFSET else get_component_stride)(
        pointer_type.pointee, pointer_type.layout
    )
    return emitter.emit_address_offset(base, inst.index, stride, inst.type)


def emit_pointer(emitter: Emitter, pointer: Value) -> int:
    """Emit `pointer` as a SPIR-V pointer that an access can use."""
    pointer_type = get_pointer_type(pointer)
    if emitter.is_address(pointer_type):
        return emitter.emit_typed_address(pointer)
    if pointer.op is ops.ELEMENT and isinstance(get_pointer_type(pointer.base).pointee, CoopMat):
        # LLVM's translator can index a matrix only with an access chain whose base is that matrix.
        matrix, index = pointer.base, pointer.index
        storage = "Private" if emitter.private_variables.get(get_base_pointer(matrix)) else "Function"
        type = emitter.declarations.declare_pointer_type(storage, emitter.get_type_id(pointer_type.pointee))
        return emitter.emit_value("AccessChain", type, emit_pointer(emitter, matrix), emitter.get_index_id(index))
    indices = []
    while pointer.op is ops.MEMBER or pointer.op is ops.ELEMENT:
        base_type = get_pointer_type(pointer.base)
        if isinstance(base_type.pointee, Struct):
            indices.append(
                emitter.get_uint_id(
                    get_stored_fields(base_type.pointee)[pointer.component_index]
                    if base_type.layout
                    else pointer.component_index
                )
            )
        else:
            indices.append(emitter.get_index_id(pointer.index))
        pointer = pointer.base
    if pointer.op is ops.VAR:
        private = emitter.private_variables.get(pointer)
        variable, storage = private or emitter.get_id(pointer), "Private" if private else "Function"
    elif isinstance(pointer, Global) and pointer.kind is GlobalKind.SHARED:
        if pointer not in emitter.global_ids:
            emitter.global_ids[pointer] = emitter.declare_global_variable(
                "Workgroup", emitter.get_type_id(get_pointer_type(pointer).pointee), pointer.name
            )
        variable, storage = emitter.global_ids[pointer], "Workgroup"
        if pointer in emitter.padded_variables:
            indices.append(emitter.get_uint_id(0))
    elif isinstance(pointer, Global) or pointer.op is ops.BUFFER_DATA:
        variable, storage, root_indices = emitter.get_root_variable(pointer)
        indices += reversed(root_indices)
    elif isinstance(pointer, Inst) and pointer.op is ops.OFFSET:
        message = "this pointer addresses a single value, not an array element, so it cannot be indexed or offset"
        raise create_error("bad-operands", message, pointer.span, help="read it with `*`, or point into an array")
    else:
        raise make_dynamic_resource_error(emitter.assembler.span)
    if not indices:
        return variable
    type = emitter.declarations.declare_pointer_type(
        storage, emitter.declarations.get_stored_type_id(pointer_type.pointee, pointer_type.layout)
    )
    chain = emitter.emit_value("AccessChain", type, variable, *reversed(indices))
    if pointer.op is ops.BUFFER_DATA:
        emitter.decorate_access_chain(chain, pointer)
    return chain


def build_memory_operands(
    emitter: Emitter, pointer: Value, writes: bool, scope: MemoryScope | None = None, always: bool = False
) -> list[int]:
    """Return an access's memory operands. `Aligned` states only the alignment that the pointee type guarantees."""
    pointer_type = get_pointer_type(pointer)
    if pointer_type.space is AddressSpace.LOCAL:
        return []
    flags, ids = emitter.get_access_operands(pointer, writes, scope)
    if emitter.is_address(pointer_type):
        alignment = get_type_layout(
            get_stored_type(pointer_type.pointee, pointer_type.layout), types.SCALAR_LAYOUT
        ).alignment
        flags, ids = [*flags, "Aligned"], [alignment, *ids]
    return [emitter.assembler.get_mask("MemoryAccess", flags), *ids] if flags or always else []


@register_handler(ops.LOAD)
def _emit_load(emitter: Emitter, inst: Inst) -> int:
    if inst in emitter.function.ids:  # an OpenCL kernel argument
        return emitter.function.ids[inst]
    pointer, type = inst.pointer, inst.type
    stored = get_stored_type(type, get_pointer_type(pointer).layout)
    address = emit_pointer(emitter, pointer)
    value = emitter.emit_value(
        "Load", stored, address, *build_memory_operands(emitter, pointer, False, inst.scalar_access.coherence)
    )
    if stored is type or emitter.get_type_id(stored) == emitter.get_type_id(type):
        return value
    if isinstance(type, Pointer):
        return emitter.emit_value("ConvertUToPtr", type, value)
    return emitter.emit_value("INotEqual", type, value, emitter.get_id(make_zero(stored)))


@register_handler(ops.STORE)
def _emit_store(emitter: Emitter, inst: Inst) -> None:
    pointer, type, value = inst.pointer, inst.stored_value.type, emitter.get_id(inst.stored_value)
    stored = get_stored_type(type, get_pointer_type(pointer).layout)
    if stored is not type and emitter.get_type_id(stored) != emitter.get_type_id(type):
        if isinstance(type, Pointer):
            value = emitter.emit_value("ConvertPtrToU", stored, value)
        else:
            value = emitter.emit_value(
                "Select", stored, value, emitter.get_id(make_number(stored, 1)), emitter.get_id(make_zero(stored))
            )
    emitter.emit_statement(
        "Store",
        emit_pointer(emitter, pointer),
        value,
        *build_memory_operands(emitter, pointer, True, inst.scalar_access.coherence),
    )


@register_handler(ops.BUFFER_DATA)
def _emit_buffer_data(emitter: Emitter, inst: Inst) -> int | None:
    return emitter.emit_buffer_data(inst)


@register_handler(ops.BUFFER_LENGTH)
def _emit_buffer_length(emitter: Emitter, inst: Inst) -> int:
    if inst.pointer.op is not ops.BUFFER_DATA:
        raise make_dynamic_resource_error(inst.span)
    return emitter.emit_buffer_length(inst.pointer)


_VOLATILE_SEMANTICS = 0x8000
_ATOMIC_INSTRUCTIONS = {
    Combiner.AND: "And",
    Combiner.OR: "Or",
    Combiner.XOR: "Xor",
    Combiner.EXCHANGE: "Exchange",
    Combiner.COMPARE_EXCHANGE: "CompareExchange",
}


@register_handler(ops.ATOMIC)
def _emit_atomic(emitter: Emitter, inst: Inst) -> int:
    pointer, combiner, type = inst.pointer, inst.combiner, get_element_type(inst.type)
    is_shared = get_pointer_type(pointer).space is AddressSpace.SHARED
    memory = "Shared" if is_shared else "Buffer"
    if combiner in _ATOMIC_INSTRUCTIONS:
        name = _ATOMIC_INSTRUCTIONS[combiner]
    elif type.is_float:
        name = f"F{combiner.capitalize()}EXT"
    else:
        name = "IAdd" if combiner is Combiner.ADD else ("S" if type.is_signed else "U") + combiner.capitalize()
    if type.is_float:
        family = {Combiner.ADD: "Add", Combiner.MIN: "MinMax", Combiner.MAX: "MinMax"}.get(combiner, "")
        emitter.features[f"shader{memory}Float{type.bits}Atomic{family or 's'}"] = None
        if family:
            emitter.assembler.require_capability(f"AtomicFloat{type.bits}{family}EXT")
    elif type.bits == 64:
        emitter.assembler.require_capability("Int64Atomics")
        emitter.features[f"shader{memory}Int64Atomics"] = None
    scope = emitter.get_uint_id(MemoryScope.WORKGROUP if is_shared else emitter.device_scope)
    semantics = _VOLATILE_SEMANTICS if emitter.has_memory_model and is_volatile(pointer) else 0
    semantics_ids = [emitter.get_uint_id(semantics)] * (2 if combiner is Combiner.COMPARE_EXCHANGE else 1)
    values = [inst.operand, inst.comparand] if inst.comparand else [inst.operand]
    return emitter.emit_value(
        f"Atomic{name}", type, emit_pointer(emitter, pointer), scope, *semantics_ids, *emitter.get_ids(values)
    )
