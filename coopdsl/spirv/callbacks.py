"""Emits the callback of a map, a reduction or a decoding load as a separate function."""

from coopdsl.diagnostics import create_error
from coopdsl.ir import Block, Inst
from coopdsl.ir.types import Array, CoopMat, Matrix, Pointer, Struct
from coopdsl.spirv.emitter import Emitter
from coopdsl.target.environment import make_device_required_error

_MAX_PARAMETERS = 255


def emit_callback(emitter: Emitter, inst: Inst, has_extra_operands: bool) -> tuple[int, list[int]]:
    """Return the id of the function for `inst`'s callback, and the ids of the extra operands for its captures.

    Captures that are not extra operands, or all of them unless `has_extra_operands`, pass through private variables.
    """
    block, span = inst.blocks[0], inst.span
    captured = [
        value
        for value in emitter.captures[id(block)]
        if value not in emitter.private_variables or emitter.target.is_opencl
    ]
    if any(isinstance(value.type, CoopMat) for value in emitter.captures[id(block)]):
        raise create_error(
            "bad-callback",
            "a callback cannot capture a cooperative matrix",
            span,
            help="map a tuple of matrices instead",
        )
    if captured and not has_extra_operands and emitter.target.is_opencl:
        raise make_device_required_error("a reduction that captures values, on OpenCL", span)
    # Mesa crashes on an extra operand that is a struct or an array, so those use private variables too.
    extra_operands = [
        value
        for value in captured
        if has_extra_operands and (emitter.target.is_opencl or not isinstance(value.type, Array | Struct | Matrix))
    ]
    max_extra_operands = _MAX_PARAMETERS - len(block.params)
    if len(extra_operands) > max_extra_operands and emitter.target.is_opencl:
        raise create_error(
            "limit",
            f"on OpenCL, this callback can capture at most {max_extra_operands} values, not {len(extra_operands)}",
            span,
        )
    del extra_operands[max_extra_operands:]
    private_variables = {
        value: emitter.declare_global_variable("Private", emitter.get_captured_type_id(value))
        for value in captured
        if value not in extra_operands
    }
    for value, variable in private_variables.items():
        emitter.emit_statement("Store", variable, emitter.get_id(value))

    def emit_prologue(parameters: list[int]) -> Block:
        ids = emitter.function.ids
        ids.update(zip([*block.params, *extra_operands], parameters, strict=True))
        for value, variable in private_variables.items():
            ids[value] = emitter.emit_value("Load", emitter.get_captured_type_id(value), variable)
        for param in block.params:
            if isinstance(param.type, Pointer):
                emitter.assembler.add_decoration(ids[param], "Aliased")
                ids[param] = emitter.emit_value("ConvertPtrToU", param.type, ids[param])
        return block

    parameters = [
        *(emitter.get_parameter_type_id(param.type) for param in block.params),
        *map(emitter.get_captured_type_id, extra_operands),
    ]
    function = emitter.emit_function("callback", block[-1].operand.type, parameters, emit_prologue)
    emitter.assembler.span = span
    return function, emitter.get_ids(extra_operands)
