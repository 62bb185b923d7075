"""What tianshou 0.4's Collector did, as stand-ins for the vector env, buffer and policy of a later one."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import never_called, shadowing
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.errors import add_note
from qlib_rl_compat.envs.protocols import STEP_FIX, NoInfo, has_infos
from qlib_rl_compat.envs.workers.worker_group import WorkerGroup, group_of
from qlib_rl_compat.policies.native_losses import AttributeProxy
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from tianshou.data import Collector
    from tianshou.env import BaseVectorEnv

_SHOWN = ("act", "rew", "terminated", "truncated", "done", "obs_next", "info", "policy")
"""The keys of the previous step that 0.4's collector showed to the policy."""
_PREPROCESSED = ("obs_next", "rew", "done", "info", "policy")
"""Those that it gave to ``preprocess_fn``."""


class VectorEnvAdapter:
    """Calls the vector env as 0.4's collector did, and takes its answers in either protocol."""

    def __init__(self, env: BaseVectorEnv) -> None:
        self._env = env
        self._is_finite = group_of(env) is not None and is_library_code(env.reset) and is_library_code(env.step)
        """Such a vector env speaks the installed protocol already, and is called directly."""
        self.on_restart: Callable[[np.ndarray, np.ndarray, np.ndarray], object] | None = None
        """Gets the observations, infos and ids of a reset of some of the environments."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def __len__(self) -> int:
        return len(self._env)

    @property
    def reset(self) -> Callable[..., Any]:
        is_direct = self._is_finite and self.on_restart is None and stack.has("collector_needs_reset")
        return self._env.reset if is_direct else self._reset

    @property
    def step(self) -> Callable[..., Any]:
        return self._env.step if self._is_finite else self._step

    def _reset(self, env_id: np.ndarray | None = None, **options: object) -> tuple[np.ndarray, Any]:
        # By position: 0.4 calls the parameter id, and a wrapper would take env_id for an option.
        result = self._env.reset(**options) if env_id is None else self._env.reset(env_id, **options)
        has_info = isinstance(result, (tuple, list)) and len(result) == 2 and _are_infos(result[1])
        observations, infos = result if has_info else (result, [NoInfo() for _ in result])
        if isinstance(infos, list):
            infos = stacking.object_array(infos)
        if env_id is not None and self.on_restart is not None:
            self.on_restart(observations, infos, env_id)
        return observations, infos

    def _step(self, action: np.ndarray, ids: np.ndarray) -> Any:
        try:
            result = self._env.step(action, ids)
        except (TypeError, IndexError) as error:
            if not is_library_code(self._env.step):
                add_note(error, f"If your vector env's step was written for four values: {STEP_FIX}")
            raise
        if len(result) != 4:
            return result
        observations, rewards, done, infos = result
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool) & done
        return observations, rewards, done & ~truncated, truncated, stacking.object_array(infos)


def _are_infos(value: Any) -> bool:
    return isinstance(value, dict) or (np.ndim(value) == 1 and isinstance(value[0], dict))


class CollectedSteps:
    """Stands in for ``buffer.add``: counts the steps for 0.4's statistics, and leaves out a vector env's placeholders.

    This is the only place where a row can be left out. No collector hook can do it.
    """

    def __init__(self, add: Callable[..., tuple[np.ndarray, ...]]) -> None:
        self._add = add
        self.placeholders_from: WorkerGroup | None = None
        self.steps = 0
        self._was_called = False
        self.episodes: list[tuple[float, int, int]] = []
        """Return, length and first row of each."""

    def __call__(self, batch: Batch, buffer_ids: np.ndarray) -> tuple[np.ndarray, ...]:
        self._was_called = True
        real = None if self.placeholders_from is None else self.placeholders_from.real_rows
        if real is None:
            return self._add_rows(batch, buffer_ids)
        answers = [np.zeros(len(real), dtype) for dtype in (int, float, int, int)]
        if any(real):
            rows = np.flatnonzero(real)
            for column, part in enumerate(self._add_rows(batch[rows], np.asarray(buffer_ids)[rows])):
                answers[column] = np.zeros((len(real), *part.shape[1:]), part.dtype)
                answers[column][rows] = part
        return tuple(answers)

    def _add_rows(self, batch: Batch, buffer_ids: np.ndarray) -> tuple[np.ndarray, ...]:
        answers = _, returns, lengths, starts = self._add(batch, buffer_ids=buffer_ids)
        self.steps += len(lengths)
        self.episodes.extend((returns[row], lengths[row], starts[row]) for row in lengths.nonzero()[0])
        return answers

    def require_used(self) -> None:
        """After a collect: raise RuntimeError if the collector has stored its steps in some other way."""
        if not self._was_called:
            raise never_called("buffer.add", "tianshou's Collector", "real_steps and old_collector")

    def statistics(self) -> dict[str, Any]:
        """What ``collect`` returned in tianshou 0.4."""
        returns = np.array([episode[0] for episode in self.episodes], float)
        lengths, starts = np.array([episode[1:] for episode in self.episodes], int).reshape(-1, 2).T
        flat = {"n/ep": len(returns), "n/st": self.steps, "rews": returns, "lens": lengths, "idxs": starts}
        for suffix, summary in (("", np.mean), ("_std", np.std)):
            for name, values in (("rew", returns), ("len", lengths)):
                flat[name + suffix] = summary(values) if self.episodes else 0
        return flat


@contextlib.contextmanager
def counting_steps(buffer: ReplayBuffer) -> Iterator[CollectedSteps]:
    """Put a `CollectedSteps` in place of ``buffer.add`` for the block. Nested blocks share one."""
    collected = buffer.add if isinstance(buffer.add, CollectedSteps) else CollectedSteps(buffer.add)
    with shadowing(buffer, "add", collected):
        yield collected


class LatestStep:
    """0.4's collector kept the latest step, showed it to the policy and let ``preprocess_fn`` change it.

    This adds both to the collector of 1.1 and later.
    """

    def __init__(self) -> None:
        self.policy: Any = None
        self._preprocess: Any = None
        self._has_chosen = self._owes_policy_call = False
        self._ids = np.arange(0)
        self._step = Batch()
        """The latest step of the environments in `_ids`. It has ``obs`` where the collector's own is out of date."""

    def start(self, collector: Collector, observations: np.ndarray, infos: np.ndarray) -> None:
        """After a reset of all the environments."""
        self._preprocess = collector.preprocess_fn
        self._ids = np.arange(len(collector.env))
        self._step = Batch()
        if self._preprocess:
            self._step = Batch(self._preprocess_start(observations, infos, self._ids))

    @contextlib.contextmanager
    def during_collect(self, collector: Collector) -> Iterator[None]:
        """Around a collect, whose vector env is a `VectorEnvAdapter`."""
        self.policy = collector.policy
        self._preprocess = collector.preprocess_fn
        self._has_chosen = self._owes_policy_call = False
        collector.env.on_restart = self._restart_rows if self._preprocess else None  # the adapter lasts one collect
        choose = collector._compute_action_policy_hidden
        policy = AttributeProxy(self.policy, {"add_exploration_noise": "exploration_noise"}, _call=self._act)
        with contextlib.ExitStack() as changes:
            own_choose = functools.partial(self._choose_actions, choose)
            changes.enter_context(shadowing(collector, "_compute_action_policy_hidden", own_choose))
            changes.enter_context(shadowing(collector, "policy", policy))
            # It passes each call on to `CollectedSteps`, which raises if there is none.
            own_add = functools.partial(self._add, collector.buffer.add)
            changes.enter_context(shadowing(collector.buffer, "add", own_add))
            yield
        if not self._has_chosen:
            raise never_called("_compute_action_policy_hidden", "tianshou's Collector", "old_collector")
        if self._owes_policy_call and is_library_code(choose):
            raise never_called("its policy", "tianshou's Collector", "old_collector")

    def _choose_actions(self, native: Callable[..., Any], *, ready_env_ids_R: np.ndarray, **kwargs: Any) -> object:
        """Before each action: the collector may have retired some environments, and has reset those that were done."""
        if len(ready_env_ids_R) != len(self._ids):
            is_kept = self._step.keys() and np.isin(ready_env_ids_R, self._ids).all()
            self._step = self._step[np.isin(self._ids, ready_env_ids_R)] if is_kept else Batch()
            self._ids = ready_env_ids_R
        done = vars(self._step).get("done")
        has_ended = done is not None and done.any()
        if has_ended and not self._preprocess and has_infos(kwargs["last_info_R"][done]):
            self._step.pop("info")  # it stays only where a reset gives none, as an EnvWrapper's does
        state = kwargs.get("last_hidden_state_RH")
        if has_ended and isinstance(state, torch.Tensor):
            # The native code zeroes a copy, and so carries the state into the next episode.
            state[np.flatnonzero(done)] = 0
        self._has_chosen = True
        self._owes_policy_call = not kwargs["random"]
        chosen = native(ready_env_ids_R=ready_env_ids_R, **kwargs)
        if not kwargs["random"]:
            return chosen
        # 0.4 maps a random action as it does the policy's. 1.1 answers with a tuple.
        if isinstance(chosen, tuple):
            return (chosen[0], self.policy.map_action(chosen[0]), *chosen[2:])
        return Batch(chosen, act_normalized=self.policy.map_action(chosen.act))

    def _act(self, batch: Batch, state: object) -> Batch:
        """Call the policy with the previous step's keys added to its batch."""
        self._owes_policy_call = False
        shown, latest = vars(batch), vars(self._step)
        shown.update({key: Batch() for key in _SHOWN if key not in latest and key not in shown}, **latest)
        if "obs_next" in latest:
            shown["obs_next"] = shown["obs"]
        result = self.policy(batch, state)
        latest["obs"] = shown["obs"]  # the buffer gets what the policy leaves there
        return result

    def _add(self, native: Callable[..., object], batch: Batch, buffer_ids: np.ndarray) -> object:
        """Store a step as ``preprocess_fn`` changes it, and keep it for the next action."""
        step = vars(batch)
        step["obs"] = vars(self._step).get("obs", step["obs"])
        if self._preprocess:
            batch.update(self._preprocess(**{key: step[key] for key in _PREPROCESSED}, env_id=buffer_ids))
        latest = {key: step[key] for key in _SHOWN}
        if "hidden_state" in latest["policy"]:
            latest["policy"] = Batch({key: part for key, part in step["policy"].items() if key != "hidden_state"})
        if self._preprocess:
            latest["obs"] = copy.deepcopy(step["obs_next"])
        self._step = Batch()
        vars(self._step).update(latest)
        return native(batch, buffer_ids=buffer_ids)

    def _restart_rows(self, observations: np.ndarray, infos: np.ndarray, ids: np.ndarray) -> None:
        for key, part in self._preprocess_start(observations, infos, ids).items():
            self._step[key][np.searchsorted(self._ids, ids)] = part

    def _preprocess_start(self, observations: np.ndarray, infos: np.ndarray, ids: np.ndarray) -> dict[str, Any]:
        """The observations and infos of a reset, as ``preprocess_fn`` changes them."""
        start = {"obs": observations, "info": list(infos)} if has_infos(infos) else {"obs": observations}
        changed = self._preprocess(**start, env_id=ids)
        return {key: changed.get(key, part) for key, part in start.items()}


@contextlib.contextmanager
def keeping_infos(collector: Collector, rows: np.ndarray) -> Iterator[None]:
    """Around a reset on 0.5 and 1.0, which clear the latest infos of these rows even where the reset gives none."""
    kept = collector.data.info[rows] if collector.data.info.keys() else None
    resets: list[np.ndarray] = []
    with shadowing(collector.env, "on_restart", lambda _, infos, ids: resets.append(infos)):
        yield
    if not resets:
        raise never_called("its vector env's reset", "tianshou's Collector", "old_collector")
    if kept is not None and not has_infos(resets[0]):
        collector.data.info[rows] = kept


def with_old_arguments(preprocess: Callable[..., Batch]) -> Callable[..., Batch]:
    """0.5 and 1.0 also pass ``act``, and an ``info`` at a reset, which tells 0.4's functions that it is a step."""
    parameters = inspect.signature(preprocess).parameters.values()
    takes_act = any(each.name == "act" or each.kind is each.VAR_KEYWORD for each in parameters)

    def call(**arguments: Any) -> Batch:
        if "obs" in arguments and not has_infos(arguments["info"]):
            del arguments["info"]
        return preprocess(**{key: part for key, part in arguments.items() if key != "act" or takes_act})

    return call
