"""The ``QLIB_RL_COMPAT`` environment variable. Read at interpreter start, so it stays light."""

import os

VARIABLE = "QLIB_RL_COMPAT"
KINDS = ("compat", "repair", "speed", "feature")


class Selection:
    """The kinds of patch that are on, and single patches that are off all the same."""

    def __init__(self, kinds: "set[str]", excluded: "set[str]") -> None:
        self.kinds = kinds
        self.excluded = excluded


def read() -> Selection:
    """Parse the variable.

    Raises:
        ValueError: It names an unknown kind of patch. The message lists the valid values.
    """
    value = os.environ.get(VARIABLE, "")
    words = {word.strip().lower() for word in value.split(",")} - {""}
    if words == {"off"}:
        return Selection(set(), set())
    excluded = {word[1:] for word in words if word.startswith("-")}
    kinds = {word for word in words if not word.startswith("-")}
    if kinds - {"all", *KINDS}:
        raise ValueError(
            f"{VARIABLE}={value!r} is not valid. Use off, all (the default), or a comma list of "
            f"{', '.join(KINDS)}; add -NAME to leave out one patch."
        )
    if "repair" in kinds:
        kinds.add("feature")  # features rest on repairs, and change nothing until a program names them
    return Selection(set(KINDS) if not kinds or "all" in kinds else kinds, excluded)
