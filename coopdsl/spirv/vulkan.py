"""The Vulkan execution environment: descriptors, push constants and the Vulkan memory model."""

from collections import Counter
from functools import cached_property

from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.diagnostics import create_error
from coopdsl.ir import (
    Const,
    Global,
    Inst,
    Value,
    get_pointer_type,
    get_underlying_buffer,
    is_volatile,
    ops,
    types,
    walk_block,
)
from coopdsl.ir.enums import AddressSpace, GlobalKind, MemoryScope
from coopdsl.ir.layout import get_array_stride, get_stored_type, get_type_layout
from coopdsl.ir.types import U32, U64, VOID, Array, CoopMat, Pointer, Scalar, Struct, Type
from coopdsl.spirv.assembler import encode_string
from coopdsl.spirv.emitter import MATRIX_ALIGNMENT, Emitter
from coopdsl.spirv.legalise.cancellation import find_cancelling_operations
from coopdsl.spirv.narrow_types import find_unneeded_capabilities
from coopdsl.target.environment import make_dynamic_resource_error

_SOURCE_CHUNK_LENGTH = 60_000  # characters; at four bytes each they still fit one instruction
_STORAGE_CLASSES = {
    AddressSpace.STORAGE: "StorageBuffer",
    AddressSpace.UNIFORM: "Uniform",
    AddressSpace.PUSH: "PushConstant",
}
_NARROW_ACCESS_CAPABILITIES = {"Uniform": "UniformAndStorageBuffer{}BitAccess", "PushConstant": "StoragePushConstant{}"}
_BUFFER_SPACES = (AddressSpace.STORAGE, AddressSpace.PHYSICAL)


def _get_array_capability_prefix(data: Value) -> str:
    return "UniformBufferArray" if get_pointer_type(data).space is AddressSpace.UNIFORM else "StorageBufferArray"


class VulkanEmitter(Emitter):
    math_library = "GLSL.std.450"

    def emit_module(self) -> None:
        assembler = self.assembler
        assembler.require_capability("Shader")
        self.views: dict[Global, dict[Type, int]] = {}  # a buffer is declared once for each type it is read as
        self.block_types: dict[int, int] = {}
        self.has_memory_model = self._needs_memory_model()
        self.device_scope = MemoryScope.QUEUE_FAMILY if self.has_memory_model else MemoryScope.DEVICE
        if not self.options.fast_math:
            self.cancelling_operations = find_cancelling_operations(self.instructions)
        mode, sizes = self.get_local_size_mode()
        self.declare_shared_matrix_storage()
        entry = self.emit_function(self.module.entry.name, VOID, [], lambda _: self.module.entry.body)
        self._declare_aliasing()
        for name in find_unneeded_capabilities(assembler):
            del assembler.capabilities[name]
        assembler.span, assembler.error_context = self.module.entry.span, "this kernel's memory model"
        addressing = (
            "PhysicalStorageBuffer64" if "PhysicalStorageBufferAddresses" in assembler.capabilities else "Logical"
        )
        model = assembler.get_enumerant("MemoryModel", "Vulkan" if self.has_memory_model else "GLSL450")
        assembler.write_instruction(
            assembler.header, "MemoryModel", [assembler.get_enumerant("AddressingModel", addressing), model]
        )
        self.declare_entry_point("GLCompute", entry, "main")
        self.declare_execution_mode(entry, mode, *sizes)
        if not self.options.fast_math:
            self._declare_float_controls(entry)

    def _declare_float_controls(self, entry: int) -> None:
        """Without the execution mode, a driver may assume that no value is NaN, infinite or a negative zero."""
        assembler, device = self.assembler, self.options.device
        if assembler.version < 0x10400 and not self.capabilities.has_float_controls:
            return
        for width in sorted(self.declarations.float_widths):
            has_arithmetic = width != 16 or "Float16" in assembler.capabilities
            if has_arithmetic and (device is None or width in device.float_control_widths):
                self.declare_execution_mode(entry, "SignedZeroInfNanPreserve", width)
                self.float_control_widths.append(width)

    def forbid_contraction(self, result: int) -> None:
        self.assembler.add_decoration(result, "NoContraction")

    def declare_aligned_shared(self, variable: Global) -> int:
        """Mesa packs shared variables in order of declaration, so each of these is padded to the alignment."""
        contents = get_pointer_type(variable).pointee
        size, alignment, _ = get_type_layout(contents, types.SCALAR_LAYOUT)
        if padding_bytes := -size % MATRIX_ALIGNMENT:
            # A narrow scalar comes from the contents, since any other might need another capability.
            scalars = filter(None, map(types.find_element_type, types.iter_nested_types(contents)))
            scalar = U32 if alignment >= U32.size else next(s for s in scalars if s.size == alignment)
            padding = types.Field("padding", types.make_array_type(scalar, padding_bytes // scalar.size))
            contents = Struct(f"{variable.name}_padded", [types.Field("data", contents), padding])
            self.padded_variables.add(variable)
        return self.declare_global_variable("Workgroup", self.get_type_id(contents), variable.name)

    def _declare_aliasing(self) -> None:
        """Decorate the variables that may alias. Those that share a descriptor always do."""
        descriptors = Counter(
            (v.set, v.binding) for v in self.views if v.kind is GlobalKind.BUFFER for _ in self.views[v]
        )
        for variable, views in self.views.items():
            if variable.kind is GlobalKind.BUFFER and (
                descriptors[variable.set, variable.binding] > 1 or variable in self._aliased_memory
            ):
                for result in views.values():
                    self.assembler.add_decoration(result, "Aliased")

    @cached_property
    def _buffer_accesses(self) -> list[tuple[int, Inst, Value | None]]:
        """Each access's index in `instructions`, the access, and its memory object."""
        access_ops = frozenset(ops.READS_THROUGH_POINTER + ops.WRITES_THROUGH_POINTER)
        return [
            (index, inst, self._get_memory_object(inst.pointer))
            for index, inst in enumerate(self.instructions)
            if inst.op in access_ops and get_pointer_type(inst.pointer).space in _BUFFER_SPACES
        ]

    def _collect_memory(self, access_ops: tuple[ops.Op, ...], start: int = 0) -> set[Value | None]:
        return {memory for index, inst, memory in self._buffer_accesses if index >= start and inst.op in access_ops}

    @cached_property
    def _memory_read_after_write(self) -> set[Value | None]:
        """The memory objects with a read that may follow a buffer write. Only such a read needs to be made visible."""
        writes = {inst for _, inst, _ in self._buffer_accesses if inst.op in ops.WRITES_THROUGH_POINTER}
        for index, inst in enumerate(self.instructions):
            may_repeat = inst.blocks and inst.op not in (ops.IF, ops.REGION)
            if inst in writes or (may_repeat and not writes.isdisjoint(walk_block(inst.blocks[0]))):
                return self._collect_memory(ops.READS_THROUGH_POINTER, index)
        return set()

    @cached_property
    def _aliased_memory(self) -> set[Value | None]:
        """The storage buffers that may overlap another memory object, where at least one access is a write."""
        written = self._collect_memory(ops.WRITES_THROUGH_POINTER)
        if self.options.no_alias or not written:
            return set()
        accessed = written | self._collect_memory(ops.READS_THROUGH_POINTER)
        has_array = any(memory and isinstance(memory.type, Array) for memory in accessed)
        return accessed if len(accessed) > 1 or has_array else set()

    def get_local_size_mode(self) -> tuple[str, list[int]]:
        mode, sizes = super().get_local_size_mode()
        if mode == "LocalSize":
            return mode, sizes
        assembler = self.assembler
        if assembler.version >= 0x10600:
            self.features["maintenance4"] = None
            return mode, sizes
        # Before Vulkan 1.3, a constant that is marked as the built-in overrides the mode.
        add, unsigned = assembler.get_opcode("IAdd"), self.get_type_id(U32)
        sizes = [
            id
            if size.type is U32
            else assembler.declare_unique("SpecConstantOp", add, id, self.get_uint_id(0), type=unsigned)
            for size, id in zip(self.module.local_size, sizes, strict=True)
        ]
        composite = assembler.declare_unique(
            "SpecConstantComposite", *sizes, type=self.get_type_id(types.make_vector_type(U32, 3))
        )
        assembler.add_decoration(composite, "BuiltIn", assembler.get_enumerant("BuiltIn", "WorkgroupSize"))
        return "LocalSize", self.module.get_workgroup_size()

    def declare_source(self, file: int, text: str) -> None:
        assembler = self.assembler
        first, *rest = (
            encode_string(text[offset : offset + _SOURCE_CHUNK_LENGTH])
            for offset in range(0, len(text), _SOURCE_CHUNK_LENGTH)
        )
        assembler.write_instruction(
            assembler.strings, "Source", [assembler.get_enumerant("SourceLanguage", "Slang"), 1, file, *first]
        )
        for chunk in rest:
            assembler.write_instruction(assembler.strings, "SourceContinued", chunk)

    def _needs_memory_model(self) -> bool:
        """GLSL450 needs no device feature, but supports neither matrices nor coherent accesses through addresses."""
        used_types = {value.type for inst in self.instructions for value in (inst, *inst.args)}
        used_types.update(
            inst.queried_matrix for inst in self.instructions if inst.op in (ops.MAT_LENGTH, ops.MAT_COORDINATE)
        )
        if any(
            types.contains_type(type.pointee if isinstance(type, Pointer) else type, CoopMat) for type in used_types
        ):
            return True
        if any(
            inst.op in (ops.LOAD, ops.STORE) and inst.scalar_access.coherence is not None for inst in self.instructions
        ):
            return True
        orders_buffers = any(inst.op is ops.BARRIER and inst.barrier.orders_buffers for inst in self.instructions)
        return orders_buffers and None in self._barrier_ordered_memory

    def is_address(self, type: Pointer) -> bool:
        return type.space is AddressSpace.PHYSICAL

    def emit_address_offset(self, address: Value, index: Value, step: int, result: Type) -> int:
        return (
            self.emit_value("IAdd", U64, self.get_id(address), self.emit_scaled_index(index, step))
            if step
            else self.get_id(address)
        )

    def emit_typed_address(self, address: Value) -> int:
        pointer_type = get_pointer_type(address)
        type = types.make_physical_pointer_type(get_stored_type(pointer_type.pointee, pointer_type.layout))
        return self.emit_value("ConvertUToPtr", self._declare_physical_pointer_type(type), self.get_id(address))

    def get_parameter_type_id(self, type: Type) -> int:
        """A driver uses the pointee's size as the stride of a decoder's blocks, so the type includes the padding."""
        if not isinstance(type, Pointer) or not type.layout:
            return self.get_type_id(type)
        (size, alignment, _), step = (
            get_type_layout(type.pointee, type.layout),
            get_array_stride(type.pointee, type.layout),
        )
        if size != step:
            type = type.replace_pointee(
                types.make_array_type(types.UNSIGNED[8 * min(alignment, 8)], step // min(alignment, 8))
            )
        return self._declare_physical_pointer_type(type)

    def _declare_physical_pointer_type(self, type: Pointer) -> int:
        self._require_storage_capabilities("PhysicalStorageBuffer", type)
        return self.declarations.declare_pointer_type(
            "PhysicalStorageBuffer", self.declarations.get_stored_type_id(type.pointee, type.layout)
        )

    def _require_storage_capabilities(self, storage: str, pointer_type: Pointer) -> None:
        assert pointer_type.layout
        for inner in types.iter_nested_types(pointer_type.pointee):
            leaf = get_stored_type(inner, pointer_type.layout)
            if isinstance(leaf, Scalar) and leaf.bits < 32:
                self.assembler.require_capability(
                    _NARROW_ACCESS_CAPABILITIES.get(storage, "StorageBuffer{}BitAccess").format(leaf.bits)
                )
        contents = (
            pointer_type.pointee.element
            if isinstance(pointer_type.pointee, Array) and not pointer_type.pointee.length
            else pointer_type.pointee
        )
        if pointer_type.layout.rule in ("scalar", "c") and (storage == "Uniform" or not isinstance(contents, Scalar)):
            self.features["scalarBlockLayout"] = None
        elif pointer_type.layout.rule == "std430" and storage == "Uniform":
            self.features["uniformBufferStandardLayout"] = None

    def get_root_variable(self, root: Value) -> tuple[int, str, list[int]]:
        pointer_type, variable = get_pointer_type(root), get_underlying_buffer(root)
        storage, handle = _STORAGE_CLASSES[pointer_type.space], root.handle if root.op is ops.BUFFER_DATA else root
        if not isinstance(variable, Global) or (handle is not variable and handle.composite is not variable):
            raise make_dynamic_resource_error(self.assembler.span)
        indices = [] if isinstance(pointer_type.pointee, Struct) else [self.get_uint_id(0)]
        if handle is not variable:
            indices.insert(
                0,
                self.get_index_id(handle.index) if handle.op is ops.INDEX else self.get_uint_id(handle.component_index),
            )
            if handle.op is ops.INDEX and not isinstance(handle.index, Const):
                self.assembler.require_capability(f"{_get_array_capability_prefix(root)}DynamicIndexing")
        views = self.views.setdefault(variable, {})
        if pointer_type.pointee not in views:
            views[pointer_type.pointee] = self.global_ids[variable] = self._declare_block(
                variable, pointer_type, storage
            )
        return views[pointer_type.pointee], storage, indices

    def decorate_access_chain(self, chain: int, data: Value) -> None:
        """Drivers assume that an index into an array of buffers is uniform unless it is decorated `NonUniform`."""
        handle = data.handle
        if handle.op is ops.INDEX and not self._uniformity.is_uniform(handle.index, MemoryScope.WORKGROUP):
            self.assembler.require_capability(f"{_get_array_capability_prefix(data)}NonUniformIndexing")
            self.assembler.add_decoration(chain, "NonUniform")

    @cached_property
    def _uniformity(self) -> Uniformity:
        return Uniformity(self.module, DataFlow(self.module.entry))

    def _declare_block(self, variable: Global, pointer_type: Pointer, storage: str) -> int:
        assembler = self.assembler
        other_push = next((other for other in self.global_ids if other.kind is variable.kind is GlobalKind.PUSH), None)
        if other_push:
            message = (
                "a kernel has at most one block of push constants, and its entry point's uniform parameters form one"
            )
            raise create_error(
                "entry-point",
                message,
                variable.span,
                labels=[(other_push.span, "the other block is declared here")],
                help="merge the two blocks",
            )
        self._require_storage_capabilities(storage, pointer_type)
        contents = pointer_type.pointee
        if not isinstance(contents, Struct):
            contents = Struct(f"{variable.name}_block", [types.Field("data", contents)])
        block = self.declarations.get_stored_type_id(contents, pointer_type.layout, block=variable)
        assembler.add_decoration(block, "Block")
        count = types.count_components(variable.type)
        result = self.declare_global_variable(
            storage,
            assembler.declare_unique("TypeArray", block, self.get_uint_id(count)) if count else block,
            variable.name,
        )
        self.block_types[result] = block
        if variable.kind is GlobalKind.BUFFER:
            assembler.add_decoration(result, "DescriptorSet", variable.set)
            assembler.add_decoration(result, "Binding", variable.binding)
            # Mesa assumes that `NonWritable` memory never changes, even if the variable is `Aliased`.
            may_change = pointer_type.is_writable or variable.is_volatile or variable in self._aliased_memory
            if storage == "StorageBuffer" and not may_change:
                assembler.add_decoration(result, "NonWritable")
            is_barrier_ordered = may_change and variable in self._barrier_ordered_memory
            if (variable.is_coherent or variable.is_volatile or is_barrier_ordered) and not self.has_memory_model:
                assembler.add_decoration(result, "Coherent")
            if variable.is_volatile and not self.has_memory_model:
                assembler.add_decoration(result, "Volatile")
        return result

    def emit_buffer_length(self, data: Value) -> int:
        variable, storage, indices = self.get_root_variable(data)
        if len(indices) > 1:
            variable = self.emit_value(
                "AccessChain",
                self.declarations.declare_pointer_type(storage, self.block_types[variable]),
                variable,
                indices[0],
            )
            self.decorate_access_chain(variable, data)
        return self.emit_value("ArrayLength", U32, variable, 0)

    @cached_property
    def _barrier_ordered_memory(self) -> set[Value | None]:
        """The buffers whose accesses a barrier may order. None represents all memory accessed through addresses."""
        barriers = [inst.barrier for inst in self.instructions if inst.op is ops.BARRIER]
        read, written = map(self._collect_memory, (ops.READS_THROUGH_POINTER, ops.WRITES_THROUGH_POINTER))
        if any(barrier.orders_buffers for barrier in barriers):
            return read | written
        return read & written if barriers else set()

    def _get_memory_object(self, pointer: Value) -> Value | None:
        return None if get_pointer_type(pointer).space is AddressSpace.PHYSICAL else get_underlying_buffer(pointer)

    def get_access_operands(
        self, pointer: Value, writes: bool, scope: MemoryScope | None = None
    ) -> tuple[list[str], list[int]]:
        pointer_type, memory = get_pointer_type(pointer), self._get_memory_object(pointer)
        flags = ["Volatile"] * is_volatile(pointer)
        if not self.has_memory_model or pointer_type.space in (AddressSpace.UNIFORM, AddressSpace.PUSH):
            return flags, []
        is_aliased = memory in self._aliased_memory
        may_change = pointer_type.is_writable or (is_aliased and memory in self._memory_read_after_write)
        if scope is MemoryScope.DEVICE:
            self.assembler.require_capability("VulkanMemoryModelDeviceScope")
        elif (
            scope is None
            and pointer_type.space is not AddressSpace.SHARED
            and isinstance(memory, Global)
            and (memory.is_coherent or flags)
        ):
            scope = MemoryScope.QUEUE_FAMILY
        elif scope is None and (
            pointer_type.space is AddressSpace.SHARED or (may_change and memory in self._barrier_ordered_memory)
        ):
            scope = MemoryScope.WORKGROUP
        if scope is None:
            # A barrier orders a read before another invocation's write only if the read is non-private.
            return flags + ["NonPrivatePointer"] * (is_aliased and memory in self._barrier_ordered_memory), []
        flags += ["MakePointerAvailable" if writes else "MakePointerVisible", "NonPrivatePointer"]
        return flags, [self.get_uint_id(scope)]

    def emit_print(self, format: str, values: list[int]) -> None:
        self.emit_value(
            "ExtInst",
            VOID,
            self.assembler.import_instruction_set("NonSemantic.DebugPrintf"),
            1,
            self.assembler.get_string_id(format),
            *values,
        )
