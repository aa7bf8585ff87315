"""Constexpr layout checks: matrix and tensor types are valid, are in legal storage, and match their ops' rules.

Scopes, shapes, uses and layouts are generic arguments, so the checker has already required them to be constant.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from coopdsl.diagnostics import Diagnostic, format_count
from coopdsl.diagnostics.source import Span
from coopdsl.ir import (
    Function,
    Inst,
    TypeUse,
    get_accessed_matrix_type,
    get_convergence_scope,
    get_matrix_type,
    get_pointer_type,
    ops,
    types,
    walk_block,
)
from coopdsl.ir.attributes import ReduceKind
from coopdsl.ir.enums import MatrixLayout, MatrixUse, MemoryScope
from coopdsl.ir.types import SCOPE_NAMES, USE_NAMES, CoopMat, TensorLayout, TensorView, Type

MAX_DIMENSION = 1 << 14
_MAX_TENSOR_RANK = 5
type TypeFormatter = Callable[[Type], str]


def check_layouts(
    functions: Iterable[Function],
    uses: Iterable[TypeUse],
    operand_spans: Mapping[Inst, Sequence[Span]],
    format_type: TypeFormatter,
) -> Iterator[Diagnostic]:
    """Yield the errors in `functions`, which must not be optimised yet. An invalid type is reported once."""
    illegal: set[Type] = set()
    for use in uses:
        if use.role:
            yield from _check_storage(use, format_type)
        elif use.type not in illegal and (diagnostic := _check_type(use)):
            illegal.add(use.type)
            yield diagnostic
    for function in functions:
        for inst in walk_block(function.body):
            check = _CHECKS.get(inst.op)
            if check and illegal.isdisjoint([inst.type, *(arg.type for arg in inst.args)]):
                spans = operand_spans.get(inst) or [inst.span] * len(inst.args)
                if diagnostic := check(inst, spans, format_type):
                    yield diagnostic


def _check_type(use: TypeUse) -> Diagnostic | None:
    type = use.type

    def get_argument_span(index: int) -> Span:
        return use.argument_spans[index] if index < len(use.argument_spans) else use.span

    if isinstance(type, CoopMat):
        if type.scope is not MemoryScope.SUBGROUP and (type.scope is not MemoryScope.WORKGROUP or type.is_opencl):
            legal = "subgroup scope" if type.is_opencl else "`Subgroup` or `Workgroup` scope"
            return Diagnostic(
                "matrix-scope",
                f"a matrix has {legal}, not `{SCOPE_NAMES.get(type.scope, type.scope)}`",
                get_argument_span(1),
            )
        for index, noun, extent in ((2, "rows", type.rows), (3, "columns", type.columns)):
            if not 1 <= extent <= MAX_DIMENSION:
                help_text = f"a matrix has from 1 to {MAX_DIMENSION:,} {noun}"
                return Diagnostic(
                    "matrix-shape",
                    f"a matrix cannot have {extent} {noun}",
                    get_argument_span(index),
                    label=f"this is {extent}",
                    help=help_text,
                )
        if type.use not in USE_NAMES:
            return Diagnostic(
                "matrix-use",
                f"{type.use} is not a matrix use",
                get_argument_span(4),
                help=f"the uses are {', '.join(USE_NAMES.values())}",
            )
    elif isinstance(type, TensorLayout | TensorView) and not 1 <= type.rank <= _MAX_TENSOR_RANK:
        return Diagnostic(
            "tensor-rank", f"a tensor has 1 to {_MAX_TENSOR_RANK} dimensions, not {type.rank}", get_argument_span(0)
        )
    elif isinstance(type, TensorLayout) and type.clamp not in types.CLAMP_NAMES:
        return Diagnostic("bad-type", f"{type.clamp} is not a clamp mode", get_argument_span(1))
    elif isinstance(type, TensorView) and sorted(type.permutation) != list(range(type.rank)):
        message = f"a view of {format_count(type.rank, 'dimension')} lists each axis from 0 to {type.rank - 1} once"
        identity = (
            f"TensorView<{type.rank}, {str(type.has_dimensions).lower()}, {', '.join(map(str, range(type.rank)))}>"
        )
        label = f"its axes are ({', '.join(map(str, type.permutation))})"
        return Diagnostic(
            "tensor-permutation", message, use.span, label=label, help=f"`{identity}` is the identity permutation"
        )
    return None


def _check_storage(use: TypeUse, format_type: TypeFormatter) -> Iterator[Diagnostic]:
    matrix = next((inner for inner in types.iter_nested_types(use.type) if isinstance(inner, CoopMat)), None)
    if matrix:
        yield Diagnostic(
            "matrix-storage",
            f"a cooperative matrix cannot be {use.role}",
            use.span,
            label=f"this {'is' if matrix is use.type else 'holds'} {format_type(matrix)}",
            notes=["a matrix is distributed over the registers of many invocations, in a device-specific layout"],
            help=f"declare an array of `{matrix.element}` there, and use `Load` and `Store`",
        )


def _format_shape(type: CoopMat) -> str:
    return f"{type.rows}x{type.columns}"


def _check_multiply_add(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    a, b, c = matrices = [get_matrix_type(operand) for operand in (inst.left, inst.right, inst.addend)]

    def create_diagnostic(rule: str, message: str, describe: Callable[[CoopMat], str], help: str) -> Diagnostic:
        labels = [(span, describe(matrix)) for span, matrix in zip(spans, matrices, strict=True)]
        return Diagnostic(rule, message, inst.span, labels=labels, help=help)

    if [matrix.use for matrix in matrices] != list(USE_NAMES):
        swapped = (b.use, a.use, c.use) == tuple(USE_NAMES)
        help_text = "swap the first two arguments" if swapped else "declare each with that use, or cast it"
        message = "a multiply-add takes a `MatrixA`, a `MatrixB` and a `MatrixAccumulator`, in that order"
        return create_diagnostic("muladd-use", message, lambda m: f"is a `{USE_NAMES[m.use]}`", help_text)
    if not a.scope == b.scope == c.scope:
        message = "the matrices of a multiply-add differ in scope"
        return create_diagnostic(
            "matrix-scope", message, lambda m: f"has `{SCOPE_NAMES[m.scope]}` scope", "use the same scope for all three"
        )
    if a.columns != b.rows:
        columns, rows = format_count(a.columns, "column"), format_count(b.rows, "row")
        message = f"inner dimensions differ: A has {columns}, but B has {rows}"
        return create_diagnostic(
            "muladd-shape", message, lambda m: f"is {_format_shape(m)}", f"declare B with {a.columns} rows"
        )
    if (a.rows, b.columns) != (c.rows, c.columns):
        message = f"the product is {a.rows}x{b.columns}, but the accumulator is {_format_shape(c)}"
        return create_diagnostic(
            "muladd-shape",
            message,
            lambda m: f"is {_format_shape(m)}",
            f"declare the accumulator as {a.rows}x{b.columns}",
        )
    result = get_matrix_type(inst).element
    if any(matrix.element.is_float != result.is_float for matrix in matrices):
        message = f"a multiply-add cannot mix integers and floats; its result holds `{result}`"
        return create_diagnostic(
            "muladd-components",
            message,
            lambda m: f"holds `{m.element}`",
            "cast the operands so that all are integers or all are floats",
        )
    if (a.element is types.TF32) != (b.element is types.TF32):
        message = "A and B must both be `TFloat32` if either is"
        return create_diagnostic(
            "muladd-components", message, lambda m: f"holds `{m.element}`", "cast the other to `TFloat32`"
        )
    if inst.is_saturating and result.is_float:
        message = f"only an integer multiply-add can saturate, and this one gives `{result}`"
        return Diagnostic("muladd-saturation", message, inst.span, help="pass `false`, and `clamp` the result")
    return None


def _check_conversion(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    source, target = inst.operand.type, inst.type
    if not isinstance(source, CoopMat) or not isinstance(target, CoopMat):
        return None
    message = f"cannot convert {format_type(source)} to {format_type(target)}"
    if source.is_opencl or target.is_opencl:
        reason = "as in OpenCL C, a `coop_mat` type cannot be cast; use `CoopMat` instead"
    elif (source.rows, source.columns) != (target.rows, target.columns):
        reason = f"a cast cannot change the shape from {_format_shape(source)} to {_format_shape(target)}"
    elif source.scope != target.scope:
        reason = "a cast cannot change the scope; store the matrix, then load it with the other scope"
    elif inst.op is ops.BITCAST and (source.element.bits, source.use) != (target.element.bits, target.use):
        reason = "`bit_cast` cannot change the use or the component size"
    else:
        return None
    return Diagnostic("matrix-conversion", message, inst.span, help=reason)


def _check_access(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    if inst.op is ops.MAT_PREFETCH:
        matrix, layout, scope = inst.prefetch.matrix, inst.prefetch.layout, None
    else:
        matrix = get_accessed_matrix_type(inst)
        layout, scope = inst.matrix_access
    if layout not in (MatrixLayout.ROW_MAJOR, MatrixLayout.COLUMN_MAJOR, MatrixLayout.PACKED):
        return Diagnostic(
            "matrix-layout", f"{layout} is not a matrix layout", inst.span, help="use `RowMajor` or `ColumnMajor`"
        )
    if layout is MatrixLayout.PACKED and (matrix.use is MatrixUse.ACCUMULATOR or matrix.element.bits > 16):
        message = f"the packed layout is for A and B matrices of 8 or 16 bits, not {format_type(matrix)}"
        return Diagnostic("matrix-layout", message, inst.span)
    if scope is not None and scope not in range(1, len(SCOPE_NAMES)):
        return Diagnostic(
            "matrix-scope", f"an access cannot be coherent at `{SCOPE_NAMES.get(scope, scope)}` scope", inst.span
        )
    return None


def _check_reduction(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    source = get_matrix_type(inst.operand)
    if source.use is not MatrixUse.ACCUMULATOR:
        message = f"only an accumulator can be reduced, and this is a `{USE_NAMES[source.use]}`"
        return Diagnostic("matrix-use", message, inst.span, help="load it as a `MatrixAccumulator`, or cast it to one")
    if inst.reduction.kind is ReduceKind.TWO_BY_TWO and (source.rows % 2 or source.columns % 2):
        return Diagnostic("reduce-shape", f"`Reduce2x2` needs even dimensions, not {_format_shape(source)}", inst.span)
    return _check_callback(inst, spans, format_type)


def _check_map(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    first = get_matrix_type(inst)
    for arg in inst.arguments:
        other = get_matrix_type(arg)
        if (other.scope, other.rows, other.columns, other.use) != (first.scope, first.rows, first.columns, first.use):
            message = (
                f"mapped matrices must have one scope, shape and use; got {format_type(first)} and {format_type(other)}"
            )
            return Diagnostic("matrix-operands", message, inst.span)
    return _check_callback(inst, spans, format_type)


def _check_callback(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    pending, seen = list(inst.blocks), set()
    while pending:
        for inner in walk_block(pending.pop()):
            if inner.op is ops.CALL and inner.callee not in seen:
                seen.add(inner.callee)
                pending.append(inner.callee.body)
            elif (is_element := _is_element_access(inner)) or _is_collective(inner):
                message = "a callback runs per element, so it cannot use barriers, wave operations or matrix operations"
                error_span = inst.span if inner.span[0].is_library else inner.span
                labels = [(inst.span, "in the callback of this operation")] * (error_span != inst.span)
                help_text = "read the element before the call, or map a tuple of matrices" if is_element else ""
                return Diagnostic("bad-callback", message, error_span, labels=labels, help=help_text)
    return None


def _is_collective(inst: Inst) -> bool:
    """Copying a matrix variable is exempt: a lambda does so to capture one."""
    return inst.op not in (ops.LOAD, ops.STORE) and get_convergence_scope(inst) is not None


def _is_element_access(inst: Inst) -> bool:
    is_index = inst.op is ops.ELEMENT and isinstance(get_pointer_type(inst.base).pointee, CoopMat)
    return is_index or inst.op is ops.MAT_COORDINATE


def _check_tensor_access(inst: Inst, spans: Sequence[Span], format_type: TypeFormatter) -> Diagnostic | None:
    layout, view = inst.tensor_layout.type, inst.tensor_view and inst.tensor_view.type
    if (
        isinstance(layout, TensorLayout)
        and isinstance(view, TensorView)
        and not view.has_dimensions
        and view.rank > layout.rank
    ):
        message = f"this view has no dimensions, so it reads {view.rank} spans from a layout that has {layout.rank}"
        help_text = "use the same rank for both, or give the view its own dimensions"
        return _check_callback(inst, spans, format_type) or Diagnostic(
            "out-of-bounds", message, inst.span, help=help_text
        )
    return _check_callback(inst, spans, format_type)


_CHECKS: dict[ops.Op, Callable[[Inst, Sequence[Span], TypeFormatter], Diagnostic | None]] = {
    ops.MAT_MULADD: _check_multiply_add,
    ops.CONVERT: _check_conversion,
    ops.BITCAST: _check_conversion,
    ops.MAT_LOAD: _check_access,
    ops.MAT_STORE: _check_access,
    ops.MAT_PREFETCH: _check_access,
    ops.MAT_REDUCE: _check_reduction,
    ops.MAT_MAP: _check_map,
    ops.TENSOR_LOAD: _check_tensor_access,
    ops.TENSOR_STORE: _check_tensor_access,
}
