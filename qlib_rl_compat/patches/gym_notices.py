"""gym prints that it is unmaintained whenever it is imported, which here is Qlib's choice and not the user's."""

import contextlib
import functools

from qlib_rl_compat.patches._changes import record


def gym_banner() -> None:
    with contextlib.suppress(ImportError):
        from gym_notices.notices import notices

        record("gym_notices.notices.notices", functools.partial(notices.update, dict(notices)))
        notices.clear()
