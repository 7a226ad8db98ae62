"""A class's name inside a sentence. ``malignant`` reads as English there, and ``1`` does not."""

import re

_NO_ADJECTIVES = {"yes", "no", "true", "false"}


def in_a_sentence(name: object) -> str:
    """The name itself if it is made of words, and otherwise ``class '1'``.

    >>> in_a_sentence("malignant"), in_a_sentence(1), in_a_sentence("not 0")
    ('malignant', "class '1'", "class 'not 0'")
    """
    return str(name) if _is_words(str(name)) else f"class {str(name)!r}"


def rows_of_class(name: object, unit: str) -> str:
    """The rows that have one class.

    >>> rows_of_class("malignant", "lesion"), rows_of_class(1, "lesion")
    ('malignant lesions', "lesions of class '1'")
    """
    return f"{name} {unit}s" if _is_words(str(name)) else f"{unit}s of {in_a_sentence(name)}"


def _is_words(name: str) -> bool:
    words = re.split(r"[ _-]", name)
    are_words = all(word.isalpha() and len(word) > 1 for word in words)
    return are_words and words[-1].casefold() not in _NO_ADJECTIVES
