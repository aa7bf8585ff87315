"""The known attribute names, and the attributes that are valid on any declaration or statement."""

from coopdsl.diagnostics import create_error, find_closest_name, format_suggestion
from coopdsl.diagnostics.codes import CODES
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.semantics.context import CheckerContext
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.parser import KEYWORDS

KNOWN_ATTRIBUTES = frozenset(
    "shader Shader nodiscard noRefInline CudaDeviceExport CudaKernel COM format NonUniformReturn "
    "numthreads NumThreads WaveSize reqd_work_group_size intel_reqd_sub_group_size vk_binding "
    "vk_push_constant push_constant vk_constant_id SpecializationConstant vk_specialization_constant "
    "vk_offset mutating nonmutating constref ForceInline noinline ForceUnroll unroll loop fastopt "
    "allow_uav_condition MaxIters branch flatten forcecase call allow require RequireFullQuads "
    "MaximallyReconverges UnscopedEnum Flags anyValueSize open sealed deprecated NoDiscard NoSideEffect "
    "PreferRecompute PreferCheckpoint Differentiable BackwardDifferentiable ForwardDifferentiable "
    "TreatAsDifferentiable Specialize OverloadRank vk_dont_unroll label".split()
)


def check_attributes(checker: CheckerContext, modifiers: ast.Modifiers, extent: Span) -> None:
    for name, attribute in modifiers.items():
        if name == "allow":
            checker.report.suppressed_spans += [
                (extent, _parse_allowed_rule(argument)) for argument in attribute.arguments
            ]
        elif name not in KNOWN_ATTRIBUTES and name not in KEYWORDS and not name.startswith((":", "__", "layout_")):
            if any(symbol.name == f"{name}Attribute" for symbol in checker.declared):
                continue  # a user-defined attribute, which only affects reflection
            closest_name = find_closest_name(name, KNOWN_ATTRIBUTES)
            help_text = format_suggestion(closest_name and closest_name.replace("vk_", "vk::"))
            checker.report_warning(
                "unknown-attribute", f"unknown attribute `{name}` is ignored", attribute.span, help_text
            )


def _parse_allowed_rule(argument: ast.Expression) -> str:
    if not isinstance(argument, ast.String):
        raise create_error(
            "bad-attribute", '`allow` takes the names of rules, in quotes: `[allow("name")]`', argument.span
        )
    if argument.value not in CODES and argument.value != "undefined":
        help_text = format_suggestion(find_closest_name(argument.value, CODES))
        raise create_error("bad-attribute", f"unknown rule `{argument.value}`", argument.span, help=help_text)
    return argument.value


def find_attribute(node: ast.Declaration, *names: str) -> ast.Attribute | None:
    return next((node.modifiers[name] for name in names if name in node.modifiers), None)


def is_specialisation_constant(node: ast.Declaration) -> bool:
    names = ("vk_constant_id", "layout_constant_id", "SpecializationConstant", "vk_specialization_constant")
    return find_attribute(node, *names) is not None
