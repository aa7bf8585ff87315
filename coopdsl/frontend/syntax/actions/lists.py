"""Actions that build lists or select one symbol of a rule."""

lazy from typing import Any

from coopdsl.frontend.syntax.lexer import Token


def discard_symbols(*_: object) -> None:
    return None


def build_empty_list(*_: object) -> list[Any]:
    return []


def build_singleton_list[T](item: T) -> list[T]:
    return [item]


def append_item[T](items: list[T], item: T) -> list[T]:
    items.append(item)
    return items


def append_after_separator[T](items: list[T], _: Token, item: T) -> list[T]:
    items.append(item)
    return items


def select_first[T](item: T, *_: object) -> T:
    return item


def select_second[T](_: object, item: T, *__: object) -> T:
    return item


def select_third[T](*symbols: T) -> T:
    return symbols[2]


def select_fourth[T](*symbols: T) -> T:
    return symbols[3]


def build_list_from_second[T](_: Token, item: T) -> list[T]:
    return [item]
