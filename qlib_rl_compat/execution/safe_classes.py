"""The classes in the order-execution example's pickles, for Qlib releases that unpickle only listed classes."""

from __future__ import annotations

from types import ModuleType

from qlib_rl_compat.patching import require

CLASSES = {
    "qlib.data.dataset": ["DatasetH"],
    "qlib.data.dataset.loader": ["QlibDataLoader"],
    "qlib.data.dataset.processor": ["TimeRangeFlt"],
    "qlib.contrib.data.highfreq_handler": ["HighFreqGeneralHandler", "HighFreqGeneralBacktestHandler"],
    "qlib.contrib.data.highfreq_processor": ["HighFreqNorm"],
    # pandas 3 keeps the names of stocks and columns in Arrow arrays.
    "pyarrow.lib": ["_restore_array", "py_buffer", "type_for_alias"],
}


def allow_example_classes(module: ModuleType) -> None:
    require(module, "restricted_pickle_load")
    from qlib.utils.pickle_utils import add_safe_class

    for module_name, names in CLASSES.items():
        for name in names:
            add_safe_class(module_name, name)
