"""Instructions for element-wise ops and composites."""

import math

from coopdsl.diagnostics import create_error
from coopdsl.ir import Const, Inst, get_splat_value, make_number, ops, types
from coopdsl.ir.attributes import Precision
from coopdsl.ir.types import BOOL, F64, U32, Buffer, CoopMat, Pointer, Type, Vector, get_element_type
from coopdsl.spirv import matrices
from coopdsl.spirv.emitter import Emitter, register_handler

# Each tuple is indexed by `SCALAR_KIND_INDICES`.
_CORE_INSTRUCTIONS = {
    "add": ("FAdd", "IAdd", "IAdd"),
    "sub": ("FSub", "ISub", "ISub"),
    "mul": ("FMul", "IMul", "IMul"),
    "div": ("FDiv", "SDiv", "UDiv"),
    "rem": ("FRem", "SRem", "UMod"),
    "neg": ("FNegate", "SNegate", "SNegate"),
    "and": ("", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"),
    "or": ("", "BitwiseOr", "BitwiseOr", "LogicalOr"),
    "xor": ("", "BitwiseXor", "BitwiseXor", "LogicalNotEqual"),
    "not": ("", "Not", "Not", "LogicalNot"),
    "shl": ("", "ShiftLeftLogical", "ShiftLeftLogical"),
    "shr": ("", "ShiftRightArithmetic", "ShiftRightLogical"),
    "eq": ("FOrdEqual", "IEqual", "IEqual", "LogicalEqual"),
    "ne": ("FUnordNotEqual", "INotEqual", "INotEqual", "LogicalNotEqual"),
    "lt": ("FOrdLessThan", "SLessThan", "ULessThan"),
    "le": ("FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual"),
    "gt": ("FOrdGreaterThan", "SGreaterThan", "UGreaterThan"),
    "ge": ("FOrdGreaterThanEqual", "SGreaterThanEqual", "UGreaterThanEqual"),
    "isnan": ("IsNan",),
    "isinf": ("IsInf",),
    "countbits": ("", "", "BitCount"),
    "reversebits": ("", "", "BitReverse"),
}
# The extended instructions whose name differs from the op's name.
_EXTENDED_INSTRUCTIONS = {
    "GLSL.std.450": {
        "abs": ("FAbs", "SAbs"),
        "min": ("NMin", "SMin", "UMin"),
        "max": ("NMax", "SMax", "UMax"),
        "round": ("RoundEven",),
        "rsqrt": ("InverseSqrt",),
        "highest_bit": ("", "", "FindUMsb"),
    },
    "OpenCL.std": {
        "abs": ("fabs", "s_abs"),
        "min": ("fmin", "s_min", "u_min"),
        "max": ("fmax", "s_max", "u_max"),
        "round": ("rint",),
        "highest_bit": ("", "", "clz"),
    },
}
SCALAR_KIND_INDICES = frozendict({"float": 0, "int": 1, "uint": 2, "bool": 3})


@register_handler(*(op for op in ops.BY_NAME.values() if op.is_elementwise and op.typing is not ops.Typing.OTHER))
def _emit_arithmetic(emitter: Emitter, inst: Inst) -> int:
    result = _emit_operation(emitter, inst)
    is_exact = (
        emitter.module.is_precise
        or inst in emitter.cancelling_operations
        or (inst.op.typing is ops.Typing.SAME and inst.precision is Precision.NO_CONTRACTION)
    )
    # The decoration would stop Mesa from expanding a constant power, which is the more accurate form.
    if is_exact and get_element_type(inst.type).is_float and inst.op.name != "pow":
        emitter.forbid_contraction(result)
    return result


def _emit_operation(emitter: Emitter, inst: Inst) -> int:
    name, type, is_opencl = inst.op.name, inst.type, emitter.target.is_opencl
    element = get_element_type(inst.args[0].type)
    kind = SCALAR_KIND_INDICES[element.kind]
    if name == "mul" and isinstance(type, CoopMat) and not is_opencl:
        for matrix, other in ((inst.left, inst.right), (inst.right, inst.left)):
            if scalar := get_splat_value(other):
                return emitter.emit_value("MatrixTimesScalar", type, emitter.get_id(matrix), emitter.get_id(scalar))
    operands = emitter.get_ids(inst.args)
    if name == "rem" and element.is_signed and not is_opencl:  # Vulkan leaves SRem undefined on negative operands
        product = emitter.emit_value("IMul", type, emitter.emit_value("SDiv", type, *operands), operands[1])
        return emitter.emit_value("ISub", type, operands[0], product)
    if name == "reversebits" and is_opencl:
        return _emit_bit_reverse(emitter, operands[0])
    # Lavapipe folds a division with a constant zero operand to zero, whatever the float controls.
    if name == "div" and element.is_float and not is_opencl:
        if inst.right is make_number(type, 0):
            return emitter.emit_value("FMul", type, operands[0], emitter.get_id(make_number(type, math.inf)))
        if inst.left is make_number(type, 0) and not isinstance(type, CoopMat):
            return _emit_zero_division(emitter, type, operands[1])
    if name in _CORE_INSTRUCTIONS:
        return emitter.emit_value(_CORE_INSTRUCTIONS[name][kind], type, *operands)
    if name == "abs" and element.kind == "uint":
        return operands[0]
    if element is F64 and inst.op in ops.TRANSCENDENTAL and not is_opencl:
        raise create_error(
            "unsupported", f"Vulkan has no `{name}` for `double`", inst.span, help="compute it in `float`"
        )
    if element is F64 and name in ("round", "trunc") and not is_opencl:
        return _emit_double_rounding(emitter, name, type, operands[0])
    instruction_names = _EXTENDED_INSTRUCTIONS[emitter.math_library].get(name) or (
        name if is_opencl else name.capitalize(),
    )
    result = emitter.emit_value(
        "ExtInst",
        type,
        *emitter.assembler.get_extended_instruction(emitter.math_library, instruction_names[kind]),
        *operands,
    )
    return (
        emitter.emit_value("ISub", type, emitter.get_uint_id(31), result)
        if instruction_names[kind] == "clz"
        else result
    )


def _emit_zero_division(emitter: Emitter, type: Type, divisor: int) -> int:
    """Emit selects that give the IEEE 754 result of `0 / divisor`."""
    zero, result = emitter.get_id(make_number(type, 0)), emitter.get_id(make_number(type, math.nan))
    for comparison, quotient in (("FOrdGreaterThan", 0.0), ("FOrdLessThan", -0.0)):
        condition = emitter.emit_value(comparison, types.replace_element_type(type, BOOL), divisor, zero)
        result = emitter.emit_value("Select", type, condition, emitter.get_id(make_number(type, quotient)), result)
    return result


def _emit_double_rounding(emitter: Emitter, name: str, type: Type, value: int) -> int:
    """Emit `round` or `trunc` of a double as a select between `Floor` and `Ceil`.

    Without AVX-512, lavapipe evaluates `RoundEven` and `Trunc` of a double by an integer conversion with float's
    constants: ties go toward zero, the sign of zero is lost, and magnitudes above 2^24 are returned unchanged.
    """

    def call_library(function: str, operand: int) -> int:
        return emitter.emit_value(
            "ExtInst", type, *emitter.assembler.get_extended_instruction(emitter.math_library, function), operand
        )

    mask_type = types.replace_element_type(type, BOOL)
    floor, ceiling = call_library("Floor", value), call_library("Ceil", value)
    if name == "trunc":
        rounds_up = emitter.emit_value("FOrdLessThan", mask_type, value, emitter.get_id(make_number(type, 0)))
    else:
        one_half = emitter.get_id(make_number(type, 0.5))
        fraction, half_floor = (
            emitter.emit_value("FSub", type, value, floor),
            emitter.emit_value("FMul", type, floor, one_half),
        )
        emitter.forbid_contraction(fraction)
        is_odd = emitter.emit_value("FOrdNotEqual", mask_type, call_library("Floor", half_floor), half_floor)
        rounds_up = emitter.emit_value(
            "Select",
            mask_type,
            is_odd,
            emitter.emit_value("FOrdGreaterThanEqual", mask_type, fraction, one_half),
            emitter.emit_value("FOrdGreaterThan", mask_type, fraction, one_half),
        )
    return emitter.emit_value("Select", type, rounds_up, ceiling, floor)


def _emit_bit_reverse(emitter: Emitter, value: int) -> int:
    for width in (1, 2, 4, 8, 16):
        mask, distance = emitter.get_uint_id(0xFFFFFFFF // ((1 << width) + 1)), emitter.get_uint_id(width)
        shifted_left = emitter.emit_value(
            "ShiftLeftLogical", U32, emitter.emit_value("BitwiseAnd", U32, value, mask), distance
        )
        shifted_right = emitter.emit_value(
            "BitwiseAnd", U32, emitter.emit_value("ShiftRightLogical", U32, value, distance), mask
        )
        value = emitter.emit_value("BitwiseOr", U32, shifted_left, shifted_right)
    return value


@register_handler(ops.SELECT)
def _emit_select(emitter: Emitter, inst: Inst) -> int:
    condition, *values = emitter.get_ids(inst.args)
    if isinstance(inst.type, Vector) and inst.condition.type is BOOL:
        condition = emitter.emit_value(
            "CompositeConstruct", types.replace_element_type(inst.type, BOOL), *[condition] * inst.type.length
        )
    return emitter.emit_value("Select", inst.type, condition, *values)


@register_handler(ops.CONVERT)
def _emit_convert(emitter: Emitter, inst: Inst) -> int:
    value, target = inst.operand, inst.type
    source, result = get_element_type(value.type), get_element_type(target)
    if isinstance(value.type, CoopMat) and isinstance(target, CoopMat) and value.type.use is not target.use:
        instruction = matrices.select_use_conversion(emitter, value.type, target)
        if source is result:
            return emitter.emit_value(instruction, target, emitter.get_id(value))
    if emitter.get_type_id(value.type) == emitter.get_type_id(target):
        return emitter.get_id(value)
    if source.is_float:
        instruction = "FConvert" if result.is_float else "ConvertFToS" if result.is_signed else "ConvertFToU"
    elif result.is_float:
        instruction = "ConvertSToF" if source.is_signed else "ConvertUToF"
    else:
        instruction = "SConvert" if source.is_signed or result.is_signed else "UConvert"
    return emitter.emit_value(instruction, target, emitter.get_id(value))


@register_handler(ops.BITCAST)
def _emit_bitcast(emitter: Emitter, inst: Inst) -> int:
    value = inst.operand
    if emitter.get_type_id(value.type) == emitter.get_type_id(inst.type):
        return emitter.get_id(value)
    from_pointer, to_pointer = isinstance(value.type, Pointer), isinstance(inst.type, Pointer)
    name = "Bitcast" if from_pointer == to_pointer else "ConvertPtrToU" if from_pointer else "ConvertUToPtr"
    return emitter.emit_value(name, inst.type, emitter.get_id(value))


@register_handler(ops.CONSTRUCT, ops.SPLAT)
def _emit_construct(emitter: Emitter, inst: Inst) -> int:
    return emitter.emit_value("CompositeConstruct", inst.type, *emitter.get_ids(inst.args))


@register_handler(ops.EXTRACT)
def _emit_extract(emitter: Emitter, inst: Inst) -> int | None:
    if isinstance(inst.type, Buffer):
        return None
    return emitter.emit_value("CompositeExtract", inst.type, emitter.get_id(inst.composite), inst.component_index)


@register_handler(ops.INDEX)
def _emit_dynamic_index(emitter: Emitter, inst: Inst) -> int | None:
    composite, index = inst.composite, inst.index
    if isinstance(composite.type, Vector):
        return emitter.emit_value("VectorExtractDynamic", inst.type, emitter.get_id(composite), emitter.get_id(index))
    if not isinstance(composite, Const):
        return None  # a buffer, which is resolved where it is used
    pointer = emitter.declarations.declare_pointer_type("Function", emitter.get_type_id(inst.type))
    return emitter.emit_value(
        "Load",
        inst.type,
        emitter.emit_value(
            "AccessChain", pointer, emitter.get_constant_variable(composite), emitter.get_index_id(index)
        ),
    )
