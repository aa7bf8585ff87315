"""Limits on a program's size. Exceeding one is a compile error, which prevents running out of time or memory."""

MAX_FILE_BYTES = 8 << 20
MAX_NESTING_DEPTH = 256  # of brackets, statements and operands
MAX_INCLUDE_DEPTH = 64
MAX_EXPANDED_TOKENS = 1_000_000  # in one file, and separately, from macros and includes
MAX_TOKEN_LENGTH = 4096  # of a token that `##` makes
MAX_CALL_DEPTH = 128  # of nested calls, and of nested generic types
MAX_GENERIC_INSTANCES = 20_000  # of generic functions and types
MAX_UNROLLED_ITERATIONS = 8192  # of one loop
MAX_INSTRUCTIONS = 750_000  # created by the type checker, and separately, visited while inlining and unrolling
MAX_TYPE_SCALARS = 1 << 28  # in one type
MAX_VALUE_SCALARS = 65_532  # in one array or struct that is built as a value
MAX_INITIALISED_SCALARS = 1 << 18  # in such a value, including nested ones
MAX_FIELDS = 16_383  # of one struct
MAX_TYPE_DEPTH = 64  # of nested arrays and structs
MAX_ERRORS = 50

GC_THRESHOLD = 3_000_000  # a compile allocates many objects and frees few
