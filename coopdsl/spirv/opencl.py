"""The OpenCL execution environment, in which everything that the host supplies is a kernel argument."""

from coopdsl.ir import (
    Block,
    Const,
    Global,
    Inst,
    Module,
    Value,
    get_base_pointer,
    get_pointer_type,
    get_underlying_buffer,
    make_constant,
    make_number,
    ops,
    types,
)
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.layout import (
    get_array_stride,
    get_stored_fields,
    get_stored_type,
    get_type_layout,
)
from coopdsl.ir.types import U8, U32, U64, VOID, Buffer, CoopMat, Pointer, Struct, Type
from coopdsl.spirv.declarations import get_address_pointee
from coopdsl.spirv.emitter import MATRIX_ALIGNMENT, SUBGROUP_BUILTINS, Emitter
from coopdsl.spirv.kernel_arguments import KernelArgument, list_kernel_arguments
from coopdsl.target.context import PassContext
from coopdsl.target.environment import make_dynamic_resource_error


def _get_constant_path(pointer: Value) -> tuple[int, ...]:
    """Return the indices of `pointer`, as in `KernelArgument.path`. An index that is not a constant is -1."""
    if pointer.op not in ops.ADDRESSING:
        return ()
    aggregate = get_pointer_type(pointer.base).pointee
    if pointer.op is ops.MEMBER and isinstance(aggregate, Struct):
        index = get_stored_fields(aggregate)[pointer.component_index]
    else:
        index = pointer.index.value if pointer.op is ops.ELEMENT and isinstance(pointer.index, Const) else -1
    return *_get_constant_path(pointer.base), index


class OpenCLEmitter(Emitter):
    math_library = "OpenCL.std"

    def __init__(self, module: Module, context: PassContext) -> None:
        super().__init__(module, context)
        self.allows_contraction = True

    def emit_module(self) -> None:
        assembler, module = self.assembler, self.module
        assembler.require_capability("Addresses")
        assembler.require_capability("Kernel")
        assembler.span = module.entry.span
        self.arguments: list[KernelArgument] = list_kernel_arguments(module)
        self.buffer_sizes: dict[Value, int] = {}
        mode, sizes = self.get_local_size_mode()
        self.declare_shared_matrix_storage()
        entry = self.emit_function(
            module.entry.name, VOID, [self._get_argument_type_id(a.type) for a in self.arguments], self._bind_arguments
        )
        assembler.write_instruction(
            assembler.header,
            "MemoryModel",
            [
                assembler.get_enumerant("AddressingModel", "Physical64"),
                assembler.get_enumerant("MemoryModel", "OpenCL"),
            ],
        )
        self.declare_entry_point("Kernel", entry, module.entry.name)
        if module.declares_size:
            self.declare_execution_mode(entry, mode, *sizes)
        if module.subgroup_size:
            self.declare_execution_mode(entry, "SubgroupSize", module.subgroup_size)
        if not self.allows_contraction:
            self.declare_execution_mode(entry, "ContractionOff")

    def forbid_contraction(self, result: int) -> None:
        """OpenCL has only an execution mode, which covers the whole entry point."""
        self.allows_contraction = False

    def declare_aligned_shared(self, variable: Global) -> int:
        result = self.declare_global_variable(
            "Workgroup", self.get_type_id(get_pointer_type(variable).pointee), variable.name
        )
        self.assembler.add_decoration(result, "Alignment", MATRIX_ALIGNMENT)
        return result

    def _get_argument_type_id(self, type: Type) -> int:
        return self.get_type_id(
            types.make_pointer_type(type.element, AddressSpace.STORAGE, type.layout)
            if isinstance(type, Buffer)
            else type
        )

    def _bind_arguments(self, parameters: list[int]) -> Block:
        push_arguments: dict[Global, dict[tuple[int, ...], tuple[Type, int]]] = {}
        for argument, value in zip(self.arguments, parameters, strict=True):
            variable = argument.variable
            self.assembler.add_debug_name(value, argument.name)
            self.global_ids[variable] = value
            if argument.kind == "size":
                self.buffer_sizes[variable] = value
            elif argument.kind == "buffer":
                self.function.ids[variable] = value
            else:
                push_arguments.setdefault(variable, {})[argument.path] = argument.type, value
        for variable, leaves in push_arguments.items():
            self._bind_push_constants(variable, leaves)
        return self.module.entry.body

    def _bind_push_constants(self, variable: Global, leaves: dict[tuple[int, ...], tuple[Type, int]]) -> None:
        """Replace each load of exactly one argument by it. Other loads and callbacks need a local copy of the block."""
        ids = self.function.ids
        needs_local = any(variable in values for values in self.captures.values())
        for inst in self.instructions:
            if inst.op is ops.LOAD and get_base_pointer(inst.pointer) is variable:
                path = _get_constant_path(inst.pointer)
                if path in leaves and leaves[path][0] is inst.type:
                    ids[inst] = leaves[path][1]
                else:
                    needs_local = True
        if needs_local:
            pointer_type = get_pointer_type(variable)
            ids[variable] = self.declare_local_variable(
                self.declarations.get_stored_type_id(pointer_type.pointee, pointer_type.layout)
            )
            for path, (type, value) in leaves.items():
                leaf = self.declarations.declare_pointer_type(
                    "Function", self.get_type_id(get_stored_type(type, pointer_type.layout))
                )
                target = self.emit_value("AccessChain", leaf, ids[variable], *map(self.get_uint_id, path))
                stored = self.emit_value("ConvertPtrToU", U64, value) if isinstance(type, Pointer) else value
                self.emit_statement("Store", target, stored)

    def get_id(self, value: Value) -> int:
        """LLVM has no matrix constants, so construct a constant that contains a matrix in the function's prologue."""
        function, type = self.function, value.type
        if isinstance(value, Const) and value not in function.ids and types.contains_type(type, CoopMat):
            components = (
                [value.value]
                if isinstance(type, CoopMat)
                else [*map(value.get_component, range(types.count_components(type)))]
            )
            operands = [self.get_type_id(type), self.assembler.allocate_id(), *self.get_ids(components)]
            self.assembler.write_instruction(function.prologue, "CompositeConstruct", operands)
            function.ids[value] = operands[1]
        return super().get_id(value)

    def get_captured_type_id(self, value: Value) -> int:
        type = value.type
        if isinstance(type, Pointer) and not self.is_address(type):
            return self.declarations.declare_pointer_type(
                "Function", self.declarations.get_stored_type_id(type.pointee, type.layout)
            )
        return self._get_argument_type_id(type)

    def is_address(self, type: Pointer) -> bool:
        return type.space in (AddressSpace.PHYSICAL, AddressSpace.STORAGE, AddressSpace.UNIFORM)

    def get_root_variable(self, root: Value) -> tuple[int, str, list[int]]:
        return self.get_id(root), "Function", []

    def emit_buffer_data(self, inst: Inst) -> int:
        handle = inst.handle
        return self._emit_pointer_cast(
            self.get_id(handle), self._get_argument_type_id(handle.type), self.get_type_id(inst.type)
        )

    def emit_buffer_length(self, data: Value) -> int:
        pointer_type = get_pointer_type(data)
        if data.handle not in self.buffer_sizes or not pointer_type.layout:
            raise make_dynamic_resource_error(self.assembler.span)
        step = self.get_id(
            make_number(U64, get_array_stride(types.get_component_type(pointer_type.pointee), pointer_type.layout))
        )
        return self.emit_value("UConvert", U32, self.emit_value("UDiv", U64, self.buffer_sizes[data.handle], step))

    def emit_address_offset(self, address: Value, index: Value, step: int, result: Type) -> int:
        offset_address, type = self.get_id(address), self.get_type_id(address.type)
        if step:
            offset = self.emit_scaled_index(
                index, step // get_type_layout(get_address_pointee(get_pointer_type(address)), types.SCALAR_LAYOUT).size
            )
            offset_address = self.emit_value("InBoundsPtrAccessChain", type, offset_address, offset)
        return self._emit_pointer_cast(offset_address, type, self.get_type_id(result))

    def emit_typed_address(self, address: Value) -> int:
        pointer_type = get_pointer_type(address)
        pointee = self.get_type_id(get_stored_type(pointer_type.pointee, pointer_type.layout))
        return self._emit_pointer_cast(
            self.get_id(address),
            self.get_type_id(address.type),
            self.declarations.declare_pointer_type("CrossWorkgroup", pointee),
        )

    def _emit_pointer_cast(self, address: int, type: int, result: int) -> int:
        return address if type == result else self.emit_value("Bitcast", result, address)

    def get_access_operands(
        self, pointer: Value, writes: bool, scope: MemoryScope | None = None
    ) -> tuple[list[str], list[int]]:
        """OpenCL's memory model has no scopes for plain accesses, so a coherent one is volatile."""
        buffer = get_underlying_buffer(pointer)
        is_marked = isinstance(buffer, Global) and (buffer.is_coherent or buffer.is_volatile)
        return ["Volatile"] * (scope is not None or is_marked), []

    def emit_builtin(self, builtin: Builtin, type: Type) -> int:
        if builtin in SUBGROUP_BUILTINS:
            return super().emit_builtin(builtin, type)
        return self.emit_value("UConvert", type, super().emit_builtin(builtin, types.replace_element_type(type, U64)))

    def emit_print(self, format: str, values: list[int]) -> None:
        text = format.encode() + b"\0"
        characters = make_constant(
            types.make_array_type(U8, len(text)), tuple(make_constant(U8, byte) for byte in text)
        )
        variable = self.declare_global_variable(
            "UniformConstant", self.get_type_id(characters.type), "", self.get_id(characters)
        )
        first = self.emit_value(
            "Bitcast", self.declarations.declare_pointer_type("UniformConstant", self.get_type_id(U8)), variable
        )
        self.emit_value(
            "ExtInst", U32, *self.assembler.get_extended_instruction(self.math_library, "printf"), first, *values
        )
