"""The semantic actions that `grammar.lark` names as aliases. An action receives its rule's symbols in order."""
