"""Which spellings are one class."""

import re
from collections.abc import Callable, Iterable

_SHORT_WORDS = {"no", "ok", "on", "up", "ja", "si", "sí", "da", "mr", "dr"}
_ANSWERS = set("ynjtfmwu")  # yes and no, true and false, the sexes, unknown


def tidy(label: str) -> str:
    """Without the spacing and the final full stop that people vary."""
    return re.sub(r"[\s\x00-\x1f]+", " ", label).rstrip(" .") or label


def class_key(labels: Iterable[str]) -> Callable[[str], str]:
    """A function that is equal on the spellings of one class, in a column of these labels.

    Words are one class in any letter case. In short codes the case is the meaning, as in the
    genotypes Aa and AA, the formulas Co and CO, the units mW and MW, and the letters a and A.
    """
    letters = {word.casefold() for word in map(tidy, labels) if len(word) == 1 and word.isalpha()}

    def is_word(word: str) -> bool:
        folded, one_case = word.casefold(), word.islower() or word.isupper()
        if len(word) == 1:
            return letters <= _ANSWERS
        if len(word) > 3 or folded in _SHORT_WORDS:
            return True
        return len(set(folded)) > 1 and (one_case or (len(word) == 3 and word.istitle()))

    return lambda label: word.casefold() if is_word(word := tidy(label)) else word
