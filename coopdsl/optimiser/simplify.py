"""The simplifier: copies a function while it inlines, unrolls, forwards stores, folds constants and applies CSE.

The front end runs it too, to evaluate calls in constant expressions.
"""

from functools import partial

from coopdsl.diagnostics import create_error
from coopdsl.ir import (
    FALSE,
    TRUE,
    Block,
    Const,
    Function,
    Global,
    Inst,
    Param,
    Value,
    estimate_matrix_work,
    get_base_pointer,
    get_pointer_type,
    ops,
    walk_block,
)
from coopdsl.ir.attributes import PLAIN_ACCESS, LoopHint, ScalarAccess
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, GlobalKind
from coopdsl.ir.fold import fold_op
from coopdsl.ir.ops import Op
from coopdsl.ir.types import VOID, Type, count_components
from coopdsl.optimiser.store_forwarding import Changes, JoinState, StoreForwardingState
from coopdsl.support import limits

_VOID_VALUE = Const(VOID, None)
_IMMUTABLE_SPACES = (AddressSpace.PUSH, AddressSpace.UNIFORM)


def simplify_function(function: Function, enable_cse: bool = True, max_work: int | None = None) -> bool:
    """Return whether `function` changed. Leaves no calls and no statics, but some dead code.

    A loop is not unrolled, whatever its hint, if `estimate_matrix_work` of the result would exceed `max_work`.
    """
    simplifier = _Simplifier(enable_cse, is_evaluating=False, max_work=max_work)
    body = simplifier.copy_function(function, list(function.params))
    if _is_exact_copy(function.body, body, simplifier.copies):
        return False
    function.body = body
    return True


def _is_exact_copy(source: Block, target: Block, copies: dict[Value, Value]) -> bool:
    """Operands need no comparison: if every result maps to its counterpart, then so does every operand."""
    if len(source) != len(target):
        return False
    for inst, copy in zip(source, target, strict=True):
        if inst.op is not copy.op or copies.get(inst, copy) is not copy or inst.span is not copy.span:
            return False
        if inst.op is ops.LOOP and inst.loop_hint is not copy.loop_hint:
            return False
        if inst.blocks and not all(map(partial(_is_exact_copy, copies=copies), inst.blocks, copy.blocks, strict=True)):
            return False
    return True


def evaluate_call(function: Function, arguments: list[Value]) -> Const | None:
    """Return the result of a call, if it folds to a constant."""
    body = _Simplifier(True, is_evaluating=True).copy_function(function, arguments)
    returns = [inst for inst in walk_block(body) if inst.op is ops.RETURN]
    result = returns[0].arguments[0] if len(returns) == 1 and returns[0].arguments else None
    return result if isinstance(result, Const) else None


class _BreakTarget:
    """A loop or region being copied, and what is known at each `break` from it."""

    def __init__(self, inst: Inst, outer: Block, forwarding: StoreForwardingState, cse_mark: int) -> None:
        self.inst = inst
        self.outer = outer
        self.undo_mark = len(forwarding.undo_log)
        self.cse_mark = cse_mark
        self.join = JoinState(forwarding)
        self.is_unrolling = False


class _Call:
    def __init__(self, function: Function, target: _BreakTarget) -> None:
        self.function = function
        self.target = target
        self.value: Value = _VOID_VALUE
        self.variable: Inst | None = None


class _UnknownTripCount(Exception):
    pass


class _Simplifier(Builder):
    def __init__(self, enable_cse: bool, is_evaluating: bool, max_work: int | None = None) -> None:
        super().__init__(Block())
        self.max_work = max_work
        self.oversized_loops: set[Inst] = set()
        self.enable_cse = enable_cse
        self.is_evaluating = is_evaluating
        self.forwarding = StoreForwardingState(self)
        self.copies: dict[Value, Value] = {}
        self.break_targets: dict[Inst, _BreakTarget] = {}
        self.available_values: dict[tuple[object, ...], Value] = {}
        self.statics: dict[Value, Inst] = {}
        self.current_call: _Call | None = None
        self.stores_by_construct: dict[Inst, tuple[list[Value], bool]] = {}
        self.instruction_count = 0

    def copy_function(self, function: Function, arguments: list[Value]) -> Block:
        self.copies.update(zip(function.params, arguments, strict=True))
        self.copy_block(function.body)
        self.block[:0] = self.statics.values()
        return self.block

    def emit_op(self, op: Op, type: Type, args: list[Value], attr: object = None) -> Value:
        value = fold_op(op, type, args, attr)
        if value is not None:
            return value
        if not self.enable_cse:
            return self.append_op(op, type, args, attr)
        key = (op, type, attr, *args)
        return self.available_values.get(key) or self.available_values.setdefault(
            key, self.append_op(op, type, args, attr)
        )

    def discard_available_values(self, mark: int) -> None:
        for _ in range(len(self.available_values) - mark):
            self.available_values.popitem()

    def resolve_static(self, value: Value) -> Value:
        """Map a value from outside the function. A static variable becomes a local."""
        if not isinstance(value, Global) or value.kind is not GlobalKind.STATIC:
            return value
        if value not in self.statics:
            self.statics[value] = Inst(ops.VAR, value.type, [], value.name, value.span, None)
        return self.statics[value]

    def copy_block(self, block: Block) -> bool:
        """Copy the instructions of `block` to the current block. Return whether control can reach its end."""
        self.instruction_count += len(block) + 1
        if self.instruction_count > limits.MAX_INSTRUCTIONS:
            message = f"inlining and unrolling make more than {limits.MAX_INSTRUCTIONS:,} instructions"
            raise create_error("limit", message, self.span)
        copies = self.copies
        outer_span = self.span
        for inst in block:
            op = inst.op
            # An instruction from the library takes the span of the user's call.
            self.span = outer_span if inst.span[0].is_library else inst.span
            if not self.current_call:  # keep the call chain from an earlier run of the simplifier
                self.calls = inst.calls
            args = [
                copies.get(arg) or (arg if arg.__class__ is Const else self.resolve_static(arg)) for arg in inst.args
            ]
            if op is ops.OFFSET:
                copies[inst] = self.offset_pointer(*args)
            elif op is ops.INDEX:
                copies[inst] = self.copy_index(inst, *args)
            elif op.is_pure:
                copies[inst] = self.emit_op(op, inst.type, args, inst.attr)
            elif op is ops.LOAD:
                copies[inst] = self.copy_load(inst.type, *args, access=inst.scalar_access)
            elif op.is_control:
                if not self.copy_control(inst, args):
                    return False
            elif op is ops.CALL:
                if not self.inline_call(inst, args):
                    return False
            elif inst.blocks:
                copies[inst] = self.copy_with_callback(inst, args)
            else:
                copies[inst] = self.append_op(op, inst.type, args, inst.attr)
                if op is ops.STORE:
                    self.forwarding.record_store(*args)
        return True

    def copy_index(self, inst: Inst, composite: Value, index: Value) -> Value:
        if isinstance(index, Const) and 0 <= index.value < count_components(composite.type):
            return self.emit_extract(composite, index.value)
        return self.emit_op(ops.INDEX, inst.type, [composite, index])

    def copy_load(self, type: Type, pointer: Value, *, access: ScalarAccess = PLAIN_ACCESS) -> Value:
        space = get_pointer_type(pointer).space
        if space is AddressSpace.LOCAL:
            value = self.forwarding.forward_load(pointer)
            if value is None:
                value = self.append_op(ops.LOAD, type, [pointer], PLAIN_ACCESS)
                if pointer.op is ops.VAR and self.enable_cse:
                    self.forwarding.set_value(pointer, value)
            return value
        return (self.emit_op if space in _IMMUTABLE_SPACES else self.append_op)(ops.LOAD, type, [pointer], access)

    def copy_nested_block(self, source: Block, destination: Block) -> Changes | None:
        """Copy a block that may not run. Return its changes to variables, or None if control cannot reach its end."""
        undo_mark, cse_mark = len(self.forwarding.undo_log), len(self.available_values)
        outer, self.block, span = self.block, destination, self.span
        changes = self.forwarding.get_changes_since(undo_mark) if self.copy_block(source) else None
        self.block, self.span = outer, span
        self.forwarding.undo_changes(undo_mark)
        self.discard_available_values(cse_mark)
        return changes

    def copy_control(self, inst: Inst, args: list[Value]) -> bool:
        op = inst.op
        if op is ops.IF:
            [condition] = args
            if isinstance(condition, Const):
                return self.copy_block(inst.blocks[condition is FALSE])
            branch = self.create_branch(condition)
            arm_changes = [self.copy_nested_block(*pair) for pair in zip(inst.blocks, branch.blocks, strict=True)]
            paths = [changes for changes in arm_changes if changes is not None]
            self.forwarding.merge_paths(paths)
            return bool(paths)
        if op is ops.LOOP:
            return self.copy_loop(inst)
        if op is ops.REGION:
            self.break_targets[inst] = self.open_region(ops.REGION)
            reaches_end = self.copy_block(inst.blocks[0])
            return self.close_region(self.break_targets.pop(inst), reaches_end)
        if op is ops.WHILE and FALSE not in args:
            target = self.break_targets[inst.target]
            if TRUE not in args:
                if target.is_unrolling:
                    raise _UnknownTripCount
                self.append_op(ops.WHILE, VOID, args, target.inst)
                target.join.path_count += 1
            return True
        if op is ops.WHILE or op is ops.BREAK:
            self.emit_break(self.break_targets[inst.target])
        elif op is ops.RETURN and self.current_call:
            self.emit_return(self.current_call, *args)
        else:
            self.append_op(op, VOID, args)
        return op is ops.YIELD

    def open_region(self, op: Op, hint: LoopHint | None = None) -> _BreakTarget:
        inst = Inst(op, VOID, [], hint, self.span, self.calls)
        target = _BreakTarget(inst, self.block, self.forwarding, len(self.available_values))
        self.block = Block()
        inst.blocks = (self.block,)
        return target

    def is_only_exit(self, target: _BreakTarget) -> bool:
        return not target.join.path_count and self.block is target.inst.blocks[0]

    def emit_break(self, target: _BreakTarget) -> None:
        if target.inst.op is ops.LOOP or self.is_only_exit(target):  # no values need to be merged
            target.join.path_count += 1
        else:
            target.join.add_path()
        self.append_op(ops.BREAK, VOID, [], target.inst)

    def close_region(self, target: _BreakTarget, reaches_end: bool) -> bool:
        """A region that is left only at its end is inlined into the enclosing block."""
        body, self.block = self.block, target.outer
        if target.join.path_count == 1 and body[-1].op is ops.BREAK and body[-1].target is target.inst:
            body.pop()
            target.join.path_count, reaches_end = 0, True
        if not target.join.path_count:
            self.block += body
            return reaches_end
        if reaches_end:
            target.join.add_path()
        self.forwarding.undo_changes(target.undo_mark)
        self.discard_available_values(target.cse_mark)
        self.forwarding.merge_paths([target.join.changes])
        self.block.append(target.inst)
        return True

    def inline_call(self, inst: Inst, args: list[Value]) -> bool:
        function = inst.callee
        outer = self.copies, self.current_call, self.calls, self.span
        call = self.current_call = _Call(function, self.open_region(ops.REGION))
        self.copies = dict(zip(function.params, args, strict=True))
        if not function.span[0].is_library and not self.span[0].is_library:
            self.calls = (self.span, self.calls)
        reaches_end = self.copy_block(function.body)
        self.copies, self.current_call, self.calls, self.span = outer
        if not self.close_region(call.target, reaches_end):
            return False
        self.copies[inst] = self.copy_load(inst.type, call.variable) if call.variable else call.value
        return True

    def emit_return(self, call: _Call, value: Value | None = None) -> None:
        if value and self.is_only_exit(call.target):
            call.value = value
        elif value:
            if call.variable is None:
                with self.insertion_point(call.target.outer):
                    call.variable = self.create_variable(call.function.result)
            self.emit_store(call.variable, value)
            self.forwarding.set_value(call.variable, value)
        self.emit_break(call.target)

    def copy_loop(self, loop: Inst) -> bool:
        hint = loop.loop_hint
        requests_unrolling = hint in (LoopHint.UNROLL, LoopHint.FORCE_UNROLL)
        if self.is_evaluating or (requests_unrolling and loop not in self.oversized_loops):
            reaches_end = self.unroll_loop(loop)
            if reaches_end is not None:
                return reaches_end
        self.invalidate_stored_variables(loop)
        if requests_unrolling:
            hint = LoopHint.DONT_UNROLL if loop in self.oversized_loops else LoopHint.UNROLL
        target = self.break_targets[loop] = self.open_region(ops.LOOP, hint)
        body, self.block = self.block, target.outer
        self.copy_nested_block(loop.blocks[0], body)
        self.block.append(target.inst)
        return bool(self.break_targets.pop(loop).join.path_count)

    def unroll_loop(self, loop: Inst) -> bool | None:
        """Return None, with nothing emitted, if the trip count is not a constant or the result is too large."""
        state = self.copies, self.current_call, self.calls, self.span
        if not self.is_evaluating and not any(inst.op is ops.WHILE for inst in loop.blocks[0]):
            return None
        outer_joins = [(target.join, target.join.path_count) for target in self.break_targets.values()]
        if self.current_call:
            outer_joins.append((self.current_call.target.join, self.current_call.target.join.path_count))
        target = self.break_targets[loop] = self.open_region(ops.REGION)
        target.is_unrolling = True
        work = 0
        try:
            for iteration in range(limits.MAX_UNROLLED_ITERATIONS + 1):
                self.span, start = state[3], len(self.block)
                if not self.copy_block(loop.blocks[0]):
                    return self.close_region(target, False)
                if (
                    self.max_work
                    and (work := work + estimate_matrix_work(self.block[start:])) > self.max_work
                    and iteration
                ):
                    self.oversized_loops.add(loop)
                    break
            if loop.loop_hint is LoopHint.FORCE_UNROLL and loop not in self.oversized_loops:
                message = f"this loop would unroll to more than {limits.MAX_UNROLLED_ITERATIONS:,} iterations"
                raise create_error("limit", message, state[3], help="remove `[ForceUnroll]`")
        except _UnknownTripCount:
            pass
        finally:
            del self.break_targets[loop]
        self.copies, self.current_call, self.calls, self.span = state
        self.block = target.outer
        self.forwarding.undo_changes(target.undo_mark)
        self.discard_available_values(target.cse_mark)
        for join, count in outer_joins:
            join.path_count = count
        return None

    def invalidate_stored_variables(self, inst: Inst) -> None:
        """Invalidate each variable that the body of a loop or callback may write, before the body is copied."""
        if inst not in self.stores_by_construct:
            roots: dict[Value, None] = {}
            has_calls = False
            for inner in walk_block(inst.blocks[0]):
                if inner.op is ops.STORE:
                    roots[get_base_pointer(inner.pointer)] = None
                elif inner.op is ops.CALL:
                    has_calls = True
                    roots |= dict.fromkeys(map(get_base_pointer, inner.arguments))
            self.stores_by_construct[inst] = list(roots), has_calls
        stored, has_calls = self.stores_by_construct[inst]
        variables = [get_base_pointer(self.copies.get(root) or self.resolve_static(root)) for root in stored]
        for variable in variables + list(self.statics.values()) * has_calls:
            if self.forwarding.known.get(variable) is not None:
                self.forwarding.set_value(variable, None)

    def copy_with_callback(self, inst: Inst, args: list[Value]) -> Inst:
        self.invalidate_stored_variables(inst)
        copy = self.append_op(inst.op, inst.type, args, inst.attr)
        block = Block()
        block.params = [Param(param.type) for param in inst.blocks[0].params]
        copy.blocks = (block,)
        self.copies.update(zip(inst.blocks[0].params, block.params, strict=True))
        # A callback may become a function, to which reuse of outer values would add arguments.
        outer_values, self.available_values = self.available_values, {}
        if self.copy_nested_block(inst.blocks[0], block) is None:
            raise create_error("bad-callback", "this callback never returns", self.span)
        self.available_values = outer_values
        return copy
