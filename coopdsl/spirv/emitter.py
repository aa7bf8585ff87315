"""The base emitter: functions, blocks, variables and ids. A subclass adds an execution environment's interface."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from coopdsl.diagnostics import create_error
from coopdsl.ir import Block, Const, Global, Inst, Module, Value, get_base_pointer, make_number, ops, walk_block
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import GlobalKind, MemoryScope
from coopdsl.ir.types import BOOL, U64, Buffer, Pointer, Type, get_element_type
from coopdsl.spirv.assembler import Assembler, encode_string
from coopdsl.spirv.declarations import Declarations
from coopdsl.target.context import PassContext
from coopdsl.target.environment import make_dynamic_resource_error
lazy from coopdsl.analysis.effects import is_coherent

type Handler = Callable[[Emitter, Inst], int | None]
HANDLERS: dict[ops.Op, Handler] = {}
MATRIX_ALIGNMENT = 16  # bytes
SUBGROUP_BUILTINS = (
    Builtin.NUM_SUBGROUPS,
    Builtin.SUBGROUP_ID,
    Builtin.SUBGROUP_LOCAL_INVOCATION_ID,
    Builtin.SUBGROUP_SIZE,
)
_MAX_NESTING_DEPTH = 1022  # SPIR-V allows 1,023, and a loop's last block counts as one more
_TERMINATOR_OPS = frozenset([ops.RETURN, ops.YIELD, ops.BREAK])


def register_handler(*handled_ops: ops.Op) -> Callable[[Handler], Handler]:
    """Register the decorated function as the emitter of `handled_ops`. It returns the result's id, if any."""

    def add_handler(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(handled_ops, handler))
        return handler

    return add_handler


class _FunctionState:
    def __init__(self) -> None:
        self.variables: list[int] = []
        self.prologue: list[int] = []  # values that every block may use
        self.code: list[int] = []
        self.ids: dict[Value, int] = {}
        self.constant_variables: dict[Const, int] = {}
        self.merge_labels: dict[Inst, int] = {}  # of loops and regions
        self.nesting_depth = 0


class Emitter:
    """Requires inlined calls, single-level breaks, and only ops that the target has an instruction for."""

    math_library: str
    device_scope = MemoryScope.DEVICE
    cancelling_operations: Collection[Inst] = ()
    has_memory_model = False  # the Vulkan memory model

    def __init__(self, module: Module, context: PassContext) -> None:
        options, emulated_float_types = context.options, context.capabilities.integer_float_types
        self.capabilities = context.capabilities
        self.group_ops = context.full_subgroup_ops  # wave ops to emit as `OpGroup` instructions
        self.module = module
        self.options = options
        self.target = options.target
        self.debug = options.debug
        self.assembler = Assembler(options.target)
        self.declarations = Declarations(self.assembler, emulated_float_types)
        self.get_type_id = self.declarations.get_type_id
        self.get_uint_id = self.declarations.get_uint_id
        self.function = _FunctionState()
        self.instructions = list(walk_block(module.entry.body))
        self.interface: dict[int, str] = {}  # global variables, and their storage classes
        self.global_ids: dict[Global, int] = {}
        self.features: dict[str, None] = {}  # Vulkan features that no capability implies
        self.float_control_widths: list[int] = []  # of the `SignedZeroInfNanPreserve` execution modes
        self.padded_variables: set[Global] = set()  # shared variables that are member 0 of a struct with padding
        self._builtins: dict[Builtin, int] = {}
        self._sources: set[object] = set()
        self._current_line: object = None
        # A callback is a separate function, so the local variables that it captures become private globals.
        callbacks = [inst.blocks[0] for inst in self.instructions if inst.blocks and not inst.op.is_control]
        self.captures = {id(block): self._find_free_values(block) for block in callbacks}
        self.private_variables = {
            value: 0 for values in self.captures.values() for value in values if value.op is ops.VAR
        }

    # Implemented for each execution environment

    def emit_module(self) -> None:
        raise NotImplementedError

    def is_address(self, type: Pointer) -> bool:
        """Return whether pointers of `type` are values. Other pointers are access chains, emitted at each use."""
        raise NotImplementedError

    def get_root_variable(self, root: Value) -> tuple[int, str, list[int]]:
        """Return the variable, storage class and leading indices for push constants or a buffer's contents."""
        raise NotImplementedError

    def emit_buffer_data(self, inst: Inst) -> int | None:
        """Return the id of the address of a buffer's contents, or None if buffers have no address."""
        return None

    def emit_buffer_length(self, data: Value) -> int:
        raise NotImplementedError

    def emit_print(self, format: str, values: list[int]) -> None:
        raise NotImplementedError

    def emit_address_offset(self, address: Value, index: Value, step: int, result: Type) -> int:
        """Emit `address` plus `index` times `step` bytes."""
        raise NotImplementedError

    def emit_typed_address(self, address: Value) -> int:
        """Emit `address` as a SPIR-V pointer to its pointee."""
        raise NotImplementedError

    def decorate_access_chain(self, chain: int, data: Value) -> None:
        """Add any decorations to `chain`, a pointer into the buffer contents `data`."""

    def declare_source(self, file: int, text: str) -> None:
        """Add a file's `text` to the debug information, if the execution environment accepts it."""

    def get_access_operands(
        self, pointer: Value, writes: bool, scope: MemoryScope | None = None
    ) -> tuple[list[str], list[int]]:
        """Return the memory operand flags for an access, and the ids that follow them."""
        return [], []

    def forbid_contraction(self, result: int) -> None:
        raise NotImplementedError

    def declare_aligned_shared(self, variable: Global) -> int:
        """Declare a shared variable at a multiple of `MATRIX_ALIGNMENT`."""
        raise NotImplementedError

    def emit_builtin(self, builtin: Builtin, type: Type) -> int:
        return self.emit_value("Load", type, self.get_builtin_variable(builtin, type))

    # Instructions

    def emit_value(self, name: str, type: Type | int, *operands: int) -> int:
        result = self.assembler.allocate_id()
        self.assembler.write_instruction(
            self.function.code, name, (type if isinstance(type, int) else self.get_type_id(type), result, *operands)
        )
        return result

    @cached_property
    def has_coherent_accesses(self) -> bool:
        return any(
            is_coherent(inst)
            for inst in self.instructions
            if inst.op in ops.READS_THROUGH_POINTER or inst.op in ops.WRITES_THROUGH_POINTER
        )

    def emit_statement(self, name: str, *operands: int) -> None:
        self.assembler.write_instruction(self.function.code, name, operands)

    def get_id(self, value: Value) -> int:
        cached = self.function.ids.get(value)
        if cached:
            return cached
        if isinstance(value, Const):
            return self.declarations.get_constant_id(value)
        if isinstance(value, Global) and value.kind is GlobalKind.SPECIALIZATION:
            return self.get_specialisation_constant(value)
        raise make_dynamic_resource_error(self.assembler.span)

    def get_ids(self, values: Sequence[Value]) -> list[int]:
        return [self.get_id(value) for value in values]

    def get_index_id(self, integer: Value) -> int:
        """Return the id of an access chain's index. A negative constant is invalid even in dead code, so it wraps."""
        return (
            self.get_uint_id(integer.value)
            if isinstance(integer, Const) and integer.value < 0
            else self.get_id(integer)
        )

    def emit_scaled_index(self, integer: Value, factor: int = 1) -> int:
        """Emit `integer` times `factor` in 64 bits."""
        type = get_element_type(integer.type)
        if isinstance(integer, Const):
            return self.get_id(make_number(U64, integer.value * factor))
        wide = self.get_id(integer)
        if type.bits < 64:
            wide = self.emit_value("SConvert" if type.is_signed else "UConvert", U64, wide)
        return wide if factor == 1 else self.emit_value("IMul", U64, wide, self.get_id(make_number(U64, factor)))

    def declare_local_variable(self, type: int, *initialiser: int) -> int:
        result = self.assembler.allocate_id()
        storage = self.assembler.get_enumerant("StorageClass", "Function")
        self.assembler.write_instruction(
            self.function.variables,
            "Variable",
            [self.declarations.declare_pointer_type("Function", type), result, storage, *initialiser],
        )
        return result

    def get_constant_variable(self, contents: Const) -> int:
        """Return a variable that holds `contents`, for dynamic indexing."""
        function = self.function
        if contents not in function.constant_variables:
            value, type = self.get_id(contents), self.get_type_id(contents.type)
            if contents in function.ids:  # no SPIR-V constant, so no initialiser
                function.constant_variables[contents] = self.declare_local_variable(type)
                self.assembler.write_instruction(
                    function.prologue, "Store", [function.constant_variables[contents], value]
                )
            else:
                function.constant_variables[contents] = self.declare_local_variable(type, value)
        return function.constant_variables[contents]

    def declare_global_variable(self, storage: str, type: int, name: str = "", *initialiser: int) -> int:
        result = self.assembler.allocate_id()
        operands = [
            self.declarations.declare_pointer_type(storage, type),
            result,
            self.assembler.get_enumerant("StorageClass", storage),
            *initialiser,
        ]
        self.assembler.write_instruction(self.assembler.declarations, "Variable", operands)
        self.interface[result] = storage
        if name:
            self.assembler.add_debug_name(result, name)
        return result

    def declare_shared_matrix_storage(self) -> None:
        """Declare the shared variables that matrix instructions access. Call it before declaring any other."""
        for inst in self.instructions:
            if inst.op in ops.MATRIX_ACCESSES:
                variable = get_base_pointer(inst.pointer)
                if (
                    isinstance(variable, Global)
                    and variable.kind is GlobalKind.SHARED
                    and variable not in self.global_ids
                ):
                    self.assembler.span = inst.span
                    self.global_ids[variable] = self.declare_aligned_shared(variable)

    def get_builtin_variable(self, builtin: Builtin, type: Type) -> int:
        if builtin not in self._builtins:
            if builtin in SUBGROUP_BUILTINS and not self.target.is_opencl:
                self.assembler.require_capability("GroupNonUniform")
            variable = self._builtins[builtin] = self.declare_global_variable("Input", self.get_type_id(type))
            self.assembler.add_decoration(variable, "BuiltIn", self.assembler.get_enumerant("BuiltIn", builtin))
        return self._builtins[builtin]

    def get_specialisation_constant(self, variable: Global) -> int:
        if variable not in self.global_ids:
            default, type = variable.default, self.get_type_id(variable.type)
            assert default
            name = f"SpecConstant{default.value if default.type is BOOL else ''}"
            literal = [] if default.type is BOOL else self.declarations.encode_literal(default)
            result = self.global_ids[variable] = self.assembler.declare_unique(
                name, *literal, type=type, distinct=variable
            )
            self.assembler.add_decoration(result, "SpecId", variable.binding)
            self.assembler.add_debug_name(result, variable.name)
        return self.global_ids[variable]

    # Functions

    def emit_function(
        self, name: str, result: Type, parameters: Sequence[int], body: Callable[[list[int]], Block]
    ) -> int:
        """`body` receives the parameters' ids, emits any prologue, and returns the block to emit after it."""
        assembler, outer = self.assembler, self.function
        function = self.function = _FunctionState()
        function_id, header = assembler.allocate_id(), list[int]()
        assembler.write_instruction(
            header,
            "Function",
            [
                self.get_type_id(result),
                function_id,
                0,
                assembler.declare_unique("TypeFunction", self.get_type_id(result), *parameters),
            ],
        )
        ids = [assembler.allocate_id() for _ in parameters]
        for type, parameter in zip(parameters, ids, strict=True):
            assembler.write_instruction(header, "FunctionParameter", [type, parameter])
        assembler.write_instruction(header, "Label", [assembler.allocate_id()])
        if self.emit_block(body(ids)):
            self.emit_statement("Return")
        self.emit_statement("FunctionEnd")
        # The entry point is finished last but must come first: Mesa splits large matrices only in the first function.
        assembler.functions[:0] = header + function.variables + function.prologue + function.code
        assembler.add_debug_name(function_id, name)
        self.function, self._current_line = outer, None
        return function_id

    def _find_free_values(self, callback: Block) -> list[Value]:
        """Return the values that `callback` captures. For an access chain, those are its root and indices."""
        inside: set[Value] = {*callback.params, *walk_block(callback)}
        free: dict[Value, None] = {}
        pending = [arg for inst in walk_block(callback) for arg in inst.args][::-1]
        while pending:
            value = pending.pop()
            is_chain = isinstance(value.type, Pointer) and not self.is_address(value.type) and value.op is not ops.VAR
            if value in inside or isinstance(value, Const):
                continue
            if isinstance(value, Global):
                if self.target.is_opencl and value.kind in (GlobalKind.BUFFER, GlobalKind.PUSH):
                    free[value] = None
            elif is_chain or isinstance(value.type, Buffer):
                pending += value.args
            else:
                free[value] = None
        return list(free)

    def get_captured_type_id(self, value: Value) -> int:
        return self.get_type_id(value.type)

    def get_parameter_type_id(self, type: Type) -> int:
        return self.get_type_id(type)

    # Blocks

    def emit_block(self, block: Block) -> bool:
        """Return whether the last SPIR-V block still needs a terminator."""
        function, assembler = self.function, self.assembler
        if function.nesting_depth > _MAX_NESTING_DEPTH:
            message = f"after inlining, branches and loops nest more than {_MAX_NESTING_DEPTH:,} deep"
            raise create_error("limit", message, assembler.span)
        function.nesting_depth += 1
        for inst in block:
            assembler.span = inst.span
            if self.debug:
                self._emit_debug_line(inst)
            function.ids[inst] = HANDLERS[inst.op](self, inst) or 0
        function.nesting_depth -= 1
        return not block or block[-1].op not in _TERMINATOR_OPS

    def _emit_debug_line(self, inst: Inst) -> None:
        source, start, _ = inst.span
        line, column = source.get_position(start)
        if source.is_library or self._current_line == (source, line):
            return
        self._current_line = source, line
        file = self.assembler.get_string_id(os.path.basename(source.name))
        if source not in self._sources:
            self._sources.add(source)
            self.declare_source(file, source.text)
        self.emit_statement("Line", file, line, column)

    def emit_label(self, label: int) -> None:
        self.emit_statement("Label", label)
        self._current_line = None

    # The entry point

    def declare_entry_point(self, model: str, function: int, name: str) -> None:
        """Before SPIR-V 1.4 the interface lists only inputs."""
        assembler = self.assembler
        interface_ids = [
            id for id, storage in self.interface.items() if storage == "Input" or assembler.version >= 0x10400
        ]
        assembler.write_instruction(
            assembler.header,
            "EntryPoint",
            [assembler.get_enumerant("ExecutionModel", model), function, *encode_string(name), *interface_ids],
        )

    def declare_execution_mode(self, function: int, name: str, *operands: int) -> None:
        instruction = "ExecutionModeId" if name.endswith("Id") else "ExecutionMode"
        self.assembler.write_instruction(
            self.assembler.header,
            instruction,
            [function, self.assembler.get_enumerant("ExecutionMode", name), *operands],
        )

    def get_local_size_mode(self) -> tuple[str, list[int]]:
        """Return the execution mode and its operands. Call it first: workgroup matrices must follow the sizes."""
        sizes = self.module.local_size
        if all(isinstance(size, Const) for size in sizes):
            return "LocalSize", self.module.get_workgroup_size()
        return "LocalSizeId", self.get_ids(sizes)
