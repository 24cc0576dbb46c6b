"""The template language of `TokenFeatures`, and the string work behind it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_ATOM = re.compile(r"(word|lower|shape|(?:prefix|suffix)[1-9]\d?)\[([+-]?\d{1,4})(?:,(\d{1,4}))?\]")
_REPEATS = re.compile(r"(.)(?=\1)", re.DOTALL)

_WORDS = (
    "bias",
    "word[0]",
    *(f"lower[{shift}]" for shift in range(-2, 3)),
    *(f"prefix{size}[0]" for size in range(1, 4)),
    *(f"suffix{size}[0]" for size in range(1, 5)),
    "suffix3[-1]",
    "suffix3[1]",
    "shape[0]",
    "lower[-1] lower[0]",
    "lower[0] lower[1]",
    "shape[-1] shape[0] shape[1]",
)


class View(NamedTuple):
    """One property of one column, such as the shape of the word."""

    name: str
    column: int

    def of(self, words: list[str], lowered: list[str]) -> list[str]:
        """The property of each of `words`, which are also given in lower case."""
        if self.name in ("word", "lower"):
            return words if self.name == "word" else lowered
        if self.name == "shape":
            kinds = [word.translate(_KINDS) for word in words]
            shapes = {kind: _REPEATS.sub("", kind) for kind in set(kinds)}
            return list(map(shapes.__getitem__, kinds))
        size = int(self.name[len("prefix") :])
        part = slice(size) if self.name.startswith("prefix") else slice(-size, None)
        return [word[part] for word in lowered]


class Atom(NamedTuple):
    """A view of the token `shift` places on."""

    view: View
    shift: int

    def __str__(self) -> str:
        column = f",{self.view.column}" if self.view.column else ""
        return f"{self.view.name}[{self.shift}{column}]"


Template = tuple[Atom, ...]  # a conjunction; the empty one is the bias


class _Kinds(dict[int, str]):
    """X for a capital, x for any other letter or mark, d for a digit; the rest are unchanged."""

    def __missing__(self, code: int) -> str:
        kind = unicodedata.category(chr(code))
        letter = "X" if kind in ("Lu", "Lt") else "x"
        self[code] = letter if kind[0] in "LM" else "d" if kind[0] == "N" else chr(code)
        return self[code]


_KINDS = _Kinds()


def default_templates(n_columns: int) -> list[str]:
    """Those for words, and windows of one, two and three tokens over each further column."""
    windows = [range(first, first + size) for size in (1, 2, 3) for first in range(-2, 4 - size)]
    return [
        *_WORDS,
        *(
            " ".join(f"word[{shift},{column}]" for shift in window)
            for column in range(1, n_columns)
            for window in windows
        ),
    ]


def parse(templates: Sequence[str], n_columns: int) -> list[Template]:
    """The distinct templates that these strings spell."""
    parsed: list[Template] = []
    for text in templates:
        if not isinstance(text, str):
            raise TypeError(f"a template must be a string, got {text!r}")
        parts = re.sub(r",\s+", ",", text).split()
        matches = [match for part in parts if (match := _ATOM.fullmatch(part))]
        if parts != ["bias"] and not 0 < len(parts) == len(matches):
            raise ValueError(
                f"cannot read the template {text!r}: write 'bias', or parts such as 'suffix3[0]' "
                "and 'word[-1,1]' with spaces between, from word, lower, shape, prefixN and suffixN"
            )
        parsed.append(tuple(Atom(View(m[1], int(m[3] or 0)), int(m[2])) for m in matches))
        if any(atom.view.column >= n_columns for atom in parsed[-1]):
            raise ValueError(f"the template {text!r} reads a column, but tokens have {n_columns}")
    if not parsed:
        raise ValueError("templates must not be empty")
    return list(dict.fromkeys(parsed))
