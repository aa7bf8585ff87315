"""Selects a device fragment for each multiply-add, and converts the operands to its component types."""

from coopdsl.ir import Function, Inst, Value, get_matrix_type, ops, scalars, walk_block
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.layout import round_up
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import TF32, CoopMat, Scalar, get_element_type, replace_element_type
from coopdsl.lowering.layouts import FragmentLayout
from coopdsl.target.matrix_support import MatrixSupport
from coopdsl.target.profile import Fragment
lazy from coopdsl.lowering.ops.saturation import can_represent_product, expand_saturation


def _is_lossless_conversion(source: Scalar, target: Scalar) -> bool:
    """Whether `target` represents every value of `source`. A float is never implicitly reduced to TF32 precision."""
    if source.is_float != target.is_float or (target is TF32 and source is not TF32 and source.bits > 16):
        return False
    (low, high), (target_low, target_high) = scalars.get_bounds(source), scalars.get_bounds(target)
    return target_low <= low and high <= target_high and source.fraction_bits <= target.fraction_bits


def _can_accumulate(required: Scalar, supported: Scalar) -> bool:
    """A wrapping integer sum has the same low bits in any type that is at least as wide."""
    return _is_lossless_conversion(required, supported) or (
        required.is_integer and supported.is_integer and required.bits <= supported.bits
    )


def select_fragment(device: MatrixSupport, inst: Inst) -> Fragment | None:
    """Return the fragment that converts the fewest types, then needs the least padding, then is largest.

    Saturation must happen once, so a saturating multiply-add needs a fragment that covers all of K.
    """
    a, b, c, result = matrices = [get_matrix_type(value) for value in (inst.left, inst.right, inst.addend, inst)]

    def compute_cost(fragment: Fragment) -> tuple[int, ...]:
        conversion_count = sum(
            required.element is not supported.element
            for required, supported in zip(matrices, fragment.get_matrix_types(), strict=True)
        )
        padded_size = round_up(a.rows, fragment.m) * round_up(b.columns, fragment.n) * round_up(a.columns, fragment.k)
        size = fragment.m * fragment.n * fragment.k
        return conversion_count, fragment.a.bits + fragment.result.bits, padded_size, -size

    usable = [
        fragment
        for fragment in device.fragments
        if fragment.scope is MemoryScope.SUBGROUP
        and _is_lossless_conversion(a.element, fragment.a)
        and _is_lossless_conversion(b.element, fragment.b)
        and _can_accumulate(result.element, fragment.result)
        and _can_accumulate(c.element if c.element.is_float else result.element, fragment.c)
        and fragment.saturating == inst.is_saturating
        and (
            not inst.is_saturating
            or (a.columns <= fragment.k and (c.element, result.element) == (fragment.c, fragment.result))
        )
    ]
    ranked = sorted(dict.fromkeys(fragment._replace(flexible=False) for fragment in usable), key=compute_cost)
    ties = [fragment for fragment in ranked if compute_cost(fragment)[:-1] == compute_cost(ranked[0])[:-1]]
    return ties[device.choices.get("fragment", 0) % len(ties)] if ties else None


def legalise_multiply_types(function: Function, device: MatrixSupport) -> None:
    """Afterwards a multiply-add has exactly a fragment's types, or is left to emulation and does not saturate."""
    saturating = [inst for inst in walk_block(function.body) if inst.op is ops.MAT_MULADD and inst.is_saturating]

    def expand_unsupported_saturation(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is not ops.MAT_MULADD or not inst.is_saturating:
            return None
        inst.is_saturating = get_element_type(inst.type).is_integer
        if not inst.is_saturating or (
            can_represent_product(get_element_type(inst.type), inst) and select_fragment(device, inst)
        ):
            return None
        return expand_saturation(builder, inst)

    def convert_operands(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is not ops.MAT_MULADD or device.has_multiply_add(inst):
            return None
        if not (fragment := select_fragment(device, inst)):
            return None
        elements = fragment.a, fragment.b, fragment.c
        operands = [
            builder.emit_convert(operand, replace_element_type(operand.type, element))
            for operand, element in zip(inst.args, elements, strict=True)
        ]
        product = builder.append_op(
            ops.MAT_MULADD, replace_element_type(inst.type, fragment.result), operands, inst.is_saturating
        )
        return builder.emit_convert(product, inst.type)

    if saturating:
        rewrite_function(function, expand_unsupported_saturation)
    rewrite_function(function, convert_operands)


def choose_accumulator_layout(type: CoopMat, fragment: Fragment, subgroup_count: int) -> FragmentLayout:
    """Choose the subgroup grid that minimises the fragments per subgroup, then the operand elements to load."""
    row_count, column_count = -(-type.rows // fragment.m), -(-type.columns // fragment.n)
    splits = [
        (subgroup_rows, subgroup_count // subgroup_rows)
        for subgroup_rows in range(subgroup_count, 0, -1)
        if subgroup_count % subgroup_rows == 0
    ]
    grids = [
        FragmentLayout(
            MemoryScope.SUBGROUP,
            fragment.m,
            fragment.n,
            -(-row_count // subgroup_rows),
            -(-column_count // subgroup_columns),
            subgroup_rows,
            subgroup_columns,
        )
        for subgroup_rows, subgroup_columns in splits
    ]
    return min(
        grids,
        key=lambda grid: (
            grid.row_count * grid.column_count,
            grid.row_count * grid.fragment_rows + grid.column_count * grid.fragment_columns,
        ),
    )
