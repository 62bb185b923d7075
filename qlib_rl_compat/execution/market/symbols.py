"""Symbols, which Qlib uses as file names."""

from __future__ import annotations

import re
import sys
import unicodedata

from qlib_rl_compat.execution.market.errors import InputError

LONGEST = 50
WINDOWS_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d)(\.|$)")


def tidy(text: str) -> str:
    """Upper case, without the ="000001" or '000001 that keeps leading zeros in a spreadsheet."""
    text = unicodedata.normalize("NFKC", text).replace("\0", "").strip().upper().rstrip(".")
    return re.sub(r"""^(?:="(.*)"|'(.*))$""", lambda match: match[1] or match[2] or "", text)


def safe(symbol: str) -> str:
    """A name that is one plain file name on every system, and no formula in a spreadsheet."""
    name = re.sub(r"[^\w.^=&+-]|^[.=+-]|\.$", "_", symbol)
    return "_" + name if WINDOWS_DEVICE.match(name) else name


def is_unusable(symbol: str) -> bool:
    """Whether a tidy symbol is empty, too long, or has a control character."""
    return not 0 < len(symbol) <= LONGEST or bool(re.search(r"[\x00-\x1f\ufffd]", symbol))


class Symbols:
    """Numbers the symbols in order of appearance."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.spellings: dict[str, set[str]] = {}  # the ways in which the input writes a symbol's letters
        self._by_folder: dict[str, str] = {}

    def code(self, text: str, where: str) -> int:
        """The number of the symbol that `text` spells."""
        symbol = tidy(text)
        rival = self._by_folder.setdefault(safe(symbol).casefold(), symbol)
        if rival != symbol:
            raise InputError(f"{where}: {symbol!r} and {rival!r} would share the file name {safe(symbol)}. Rename one.")
        if safe(symbol).encode(sys.getfilesystemencoding(), "replace").count(b"?"):
            raise InputError(f"{where}: the symbol {symbol!r} cannot be a file name in this locale. Set PYTHONUTF8=1.")
        self.spellings.setdefault(safe(symbol), set()).add(re.sub(r"[\W_]", "", text))
        return self.codes.setdefault(symbol, len(self.codes))
