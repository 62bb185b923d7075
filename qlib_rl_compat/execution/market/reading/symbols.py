"""Symbols, which Qlib uses as file names."""

from __future__ import annotations

import os
import re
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


def _fault(symbol: str) -> str | None:
    if not 0 < len(symbol) <= LONGEST:
        return f"is longer than {LONGEST} characters" if symbol else "is empty"
    if re.search(r"[\x00-\x1f]", symbol):
        return f"{symbol!r} contains a control character"
    try:
        os.fsencode(safe(symbol))
    except UnicodeError:
        return f"{symbol!r} cannot be a file name in this locale. Set PYTHONUTF8=1"
    return None


class Symbols:
    """Numbers the symbols in order of appearance."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.renamed: dict[str, str] = {}
        self.spellings: dict[str, set[str]] = {}
        """For each name, the ways in which the input writes its letters."""
        self._codes: dict[str, int] = {}
        self._by_folder: dict[str, str] = {}

    def code(self, text: str, where: str) -> int:
        symbol = tidy(text)
        if symbol not in self._codes:
            fault = _fault(symbol)
            if fault:
                raise InputError(f"{where}: the symbol {fault}.")
            name = safe(symbol)
            rival = self._by_folder.setdefault(name.casefold(), symbol)
            if rival != symbol:
                raise InputError(f"{where}: {symbol!r} and {rival!r} would share the file name {name}. Rename one.")
            if name != symbol:
                self.renamed[symbol] = name
            self._codes[symbol] = len(self.names)
            self.names.append(name)
        self.spellings.setdefault(safe(symbol), set()).add(re.sub(r"[\W_]", "", text))
        return self._codes[symbol]
