"""How a row's test has to fail without the row: by one of its own checks, or with the error that the row cures."""

import re
import traceback
from pathlib import Path

import pytest

from tests.processes import ROOT

_CHECKING_PACKAGES = ("_pytest", "numpy.testing", "pandas._testing", "torch.testing", "unittest")

# Patterns for the start of what `describe` gives.
ERROR_WITHOUT = {
    # tianshou
    "clip_loss_grad": r"TypeError in .*'clip_loss_grad'",
    "action_spaces": r"GymSpaceValidationError in interpreter",
    "optional_info": r"AttributeError in batch: .* no attribute 'info'",
    "old_collector": r"AttributeError in old_programs: .* no attribute 'env_id'",
    "single_env": r"TypeError in collector: object of type 'EnvWrapper' has no len",
    "old_batches": r"ValueError in test_generation: too many values to unpack",
    "old_buffers": r"ValueError in test_generation: too many values to unpack",
    "old_networks": r"TypeError in (old_programs: MLP.__init__\(\) takes|common: 'str' object is not callable)",
    "plain_vector_envs": r"AssertionError in venvs: The environment does not|ImportError in venvs: Missing shimmy",
    "trainer_errors": r"ImportError in test_old_api: cannot import name 'onpolicy_trainer'",
    # Environments
    "validation_errors": r"GymSpaceValidationError in interpreter",
    "combined_rewards": r"AssertionError in reward",
    "reward_values": r"ValueError in distribution: Expected parameter probs",
    "finite_env": r"KeyError in finite_env: 'threads'",
    "any_marker": r"ValueError in getlimits: Invalid integer data type",
    # Training and tracking
    "any_number": r"KeyError in test_logs: 'n0'",
    "csv_writer": r"AttributeError in log: 'str' object has no attribute 'mkdir'",
    "native_algorithms": r"TypeError in vessel: .*update\(\) got an unexpected keyword argument",
    "whole_buffer": r"ValueError in test_initial_states: not enough values to unpack \(expected 1, got 0\)",
    "vessel_single_env": r"AttributeError in vessel: .* no attribute 'collector_guard'",
    "vessel_weights": r"RuntimeError in module: Error\(s\) in loading state_dict",
    "atomic_checkpoints": r"FileNotFoundError in .*latest\.pth",
    "metrics_writer": r"AttributeError in callbacks: 'str' object has no attribute 'mkdir'",
    "safe_weights": r"UnpicklingError in serialization: Weights only load failed",
    "writers": r"ValueError in log: invalid literal for int",
    "mlflow_folder": r"MlflowException in file_store",
    # Qlib's policies
    "either_discrete": r"AssertionError in policy",
    "text_observations": r"TypeError in converter: .* cannot be converted to torch",
    "weight_file": r"RuntimeError in module: Error\(s\) in loading state_dict",
    # Any backtest
    "index_series": r"TypeError in base: Index\(\.\.\.\) must be called with a collection",
    "fill_operators": r"TypeError in high_freq: .*fillna\(\) got an unexpected keyword argument",
    "last_valid_value": r"TypeError in resam: .*fillna\(\) got an unexpected keyword argument",
    "feature_normalisation": r"ValueError in highfreq_processor: output array is read-only",
    "joblib_options": r"AttributeError in paral: .*'_backend_args'",
    "last_day": r"IndexError in utils: index \d+ is out of bounds",
    "benchmark_bars": r"ValueError in file_storage: can't find a freq",
    "fitting_period": r"ValueError in .*zero-size array to reduction",
    "missing_fields": r"ValueError in ops: operands could not be broadcast",
    # The simple simulator and its data
    "writable_quotes": r"ValueError in test_simulators: output array is read-only",
    "last_step_observation": r"GymSpaceValidationError in interpreter: .*cur_step",
    "simulator_errors": r"IndexError in .*index 0 is out of bounds for axis 0 with size 0",
    "order_list_errors": r"ValueError in distribution: Expected parameter probs",
    "feature_errors": r"FileNotFoundError in native: .*S001\.pkl",
    # Many episodes at once, and costs
    "simulator_on_arrays": r"UnsupportedPartError in .*cannot run the simulator ManyLamps",
    "batched_mode": r"ValueError in .*needs the patch batched_mode",
    "execution_in_yaml": r"KeyError in base: 'cost_bp'",
    # Order execution in Qlib's full backtest
    "backtest_concat": r"TypeError in backtest: concat\(\) takes 1 positional argument",
    "bar_positions": r"IndexError in strategy: index -\d+ is out of bounds",
    "one_bar_steps": r"AssertionError in strategy",
    "portfolio_orders": r"AssertionError in strategy",
    "quick_start_training": r"KeyError in train_onpolicy: 'default_start_time_index'",
    "order_symbols": r"AttributeError in file_storage: .* no attribute 'lower'",
    "cash_limit": r"ValueError in report: The benchmark \['SH000300'\] does not exist",
    "backtest_report": r"ValueError in concat: No objects to concatenate",
}


def is_evidence(row, error):
    """Whether this failure of the row's test shows what the row does, and not that the test itself is broken."""
    error = _unwrapped(error)
    return _is_failed_check(error) or (row in ERROR_WITHOUT and bool(re.match(ERROR_WITHOUT[row], describe(error))))


def describe(error):
    """The error's class, the name of the module that raised it, and its message on one line."""
    error = _unwrapped(error)
    return f"{type(error).__name__} in {Path(_raiser(error).f_code.co_filename).stem}: {' '.join(str(error).split())}"


def _unwrapped(error):
    """Where `pytest.raises` got another message than it wanted, the error that had that message."""
    is_mismatch = isinstance(error, AssertionError) and str(error).startswith("Regex pattern did not match")
    return error.__context__ if is_mismatch else error


def _raiser(error):
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame


def _is_failed_check(error):
    if not isinstance(error, (AssertionError, pytest.fail.Exception)):
        return False
    frame = _raiser(error)
    file = Path(frame.f_code.co_filename)
    if file == ROOT / "tests/processes.py":  # a new process crashed, for whatever reason
        return False
    return ROOT / "tests" in file.parents or frame.f_globals["__name__"].startswith(_CHECKING_PACKAGES)
