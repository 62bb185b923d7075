"""Running with another ``QLIB_RL_COMPAT`` in this process."""

import contextlib
import os
from unittest import mock

import qlib_rl_compat


@contextlib.contextmanager
def switched_to(value):
    qlib_rl_compat.uninstall()
    try:
        with mock.patch.dict(os.environ, QLIB_RL_COMPAT=value):
            qlib_rl_compat.install()
            yield
    finally:
        qlib_rl_compat.uninstall()
        qlib_rl_compat.install()


def without_speed_patches():
    return switched_to("compat,repair")
