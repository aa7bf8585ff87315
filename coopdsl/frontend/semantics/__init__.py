"""Semantic analysis: type-checks the AST and emits IR in one pass. `checker.check_program` is the entry point.

Declarations are resolved on first use, and generics are checked once per instantiation. `CheckerContext` holds the
state of a compilation, and `FunctionContext` that of one function.

The modules are mutually recursive, like the grammar. Each therefore imports the others as modules, and accesses their
members only inside functions.
"""
