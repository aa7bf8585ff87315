"""Text to syntax tree: the lexer, the preprocessor, the bracket classifier and the LALR parser."""
