"""What docs/compatibility.md lists: uses that are refused with their fix, and changes of a later tianshou's that stay.

Each holds from one release of tianshou on, and for the attempts that its pattern matches.
"""

import re
from typing import NamedTuple, Optional

PRIORITISED = "prioritised( vector)?"
SKIPPED_OVERRIDE = r"TypeError: Your \w+ .* would never be called"
OLDER_TIANSHOU = 'TypeError: .*pip install "tianshou<'


class Listed(NamedTuple):
    """`name` stands in the manual. With `refusal`, only an error that matches it is excused; without, no error is."""

    name: str
    since: tuple
    path: str
    refusal: Optional[str] = None

    def explains(self, difference, release):
        if release < self.since or not re.fullmatch(self.path, difference.path):
            return False
        if difference.what == "crash":
            return self.refusal is not None and re.match(self.refusal, difference.patched) is not None
        return self.refusal is None and difference.what in ("value", "type")


LISTED = (
    Listed("obs, info =", (0, 5), r"\w+/old protocol, unpacked", r"AttributeError: .*`obs, info = env.reset\(\)`"),
    Listed("ContinuousToDiscrete", (0, 5), "discrete actions", OLDER_TIANSHOU),
    Listed("AsyncCollector", (1, 0), r"\w+/asynchronous/[\w ]+", OLDER_TIANSHOU),
    Listed("_reset_state", (1, 1), "override of _(assign_buffer|reset_state|reset_env_with_ids)", SKIPPED_OVERRIDE),
    Listed("_postproc_env_obs", (0, 4), r"finite env's override of _\w+", SKIPPED_OVERRIDE),
    Listed("Batch.stack", (2, 1), "(stack with an empty row/result|rows with an empty one/result/info)/size"),
    Listed("keep_statistics", (1, 1), r"\w+/reset_buffer with statistics/result/results/0/idxs"),
    Listed("keep_statistics", (1, 1), r"[\w ]+/refilled, keeping statistics/result/starts"),
    Listed("get_weight", (2, 1), f"{PRIORITISED}/[^/]+/result/raw"),
    Listed("weight_norm", (2, 1), f"{PRIORITISED}/weight_norm=False/result/weights"),
    Listed("set_beta", (2, 1), "prioritised vector/set_beta/result/weights"),
    Listed("priorities", (2, 1), f"{PRIORITISED}/priorities after a reset/result/(weights|drawn)"),
    Listed("RunningMeanStd", (2, 1), "running statistics from a deviation/result"),
    Listed("EnsembleLinear", (1, 0), "common.EnsembleLinear/result/names"),
    Listed("MLP", (1, 0), "common.MLP without a device/result/output"),
    Listed("Recurrent", (1, 0), "common.Recurrent/result/output/1/1"),
)
