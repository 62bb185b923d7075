"""For each row, a test that passes with it and fails without it."""

import contextlib
import copy
import functools
import importlib
import inspect

import gym
import gymnasium
import pytest
from qlib.rl.order_execution import PPO

from qlib_rl_compat.patches import _changes
from qlib_rl_compat.policies import generation
from tests import conftest
from tests.market import NEW_YORK
from tests.patches import scenarios
from tests.patches.backtest import plain_backtests


def case(module, test, **arguments):
    return f"tests.{module}", f"test_{test}", arguments


def backtest(module, test, **arguments):
    return case(f"patches.backtest.test_{module}", test, **arguments)


def plain_backtest(program):
    name = "accounts_holdings_and_indicators_are_the_reference_stacks"
    return backtest("plain_backtests", name, program=program)


def execution(scenario):
    return case("patches.test_execution_reference", "the_numbers_are_the_reference_stacks", scenario=scenario)


def both_commands(bar, step):
    return backtest("trading_hours", "both_commands_agree", sessions=NEW_YORK, bar=bar, step=step)


def trains(name):
    return case("policies.test_reference", "weights_and_statistics_are_stock_qlibs", name=name)


SPEAKS_04 = case("policies.test_generation", "a_qlib_program_speaks_04_everywhere_until_it_builds_a_native_policy")
EVIDENCE = {
    # tianshou. A row that nothing can train without is refused by name, and needs none.
    "clip_loss_grad": trains("dqn"),
    "action_spaces": trains("ppo_continuous"),
    "optional_info": case("envs.test_observations", "a_policy_can_be_called_on_observations_alone", cls=PPO),
    "ppo_numbers": trains("ppo_tiny_rewards"),
    "rescaled_values": case("policies.test_same_bits", "the_critics_values_are_rescaled_in_float32"),
    "running_statistics": case("policies.test_same_bits", "running_statistics_have_numpy_1s_types"),
    "buffer_numbers": case("policies.test_same_bits", "a_buffer_works_with_float32_numbers_in_float64"),
    "old_by_default": case("activation.test_changes", "installing_makes_calls_mean_04"),
    "old_batches": SPEAKS_04,
    "old_buffers": SPEAKS_04,
    "old_collector": trains("preprocessed"),
    "single_env": case("envs.test_finite", "a_single_env_is_wrapped"),
    "real_steps": case(
        "envs.test_finite", "a_users_collector_runs_a_queue_exactly_once", mode="dummy", amount={"n_episode": 10**9}
    ),
    "old_networks": trains("layers_by_position"),
    "plain_vector_envs": trains("plain_dummy"),
    "trainer_errors": case("policies.test_old_api", "tianshous_trainers_name_qlibs"),
    "quick_batches": case("policies.test_quick_data", "arrays_are_stored_without_being_parsed"),
    "quick_buffers": case("policies.test_quick_data", "a_usual_step_is_counted_without_asking_each_ring"),
    "numba_cache": case("patches.test_speed", "tianshous_compiled_functions_are_cached"),
    # Environments
    "gym_banner": case(
        "activation.test_hook", "an_ordinary_backtest_loads_neither_torch_nor_tianshou_and_shows_no_banner"
    ),
    "gym_generator": case(
        "envs.test_observations", "a_copy_of_a_used_gym_space_continues_its_random_numbers", duplicate=copy.deepcopy
    ),
    "cached_spaces": case("envs.test_spaces", "a_space_is_read_once_a_stage_and_again_when_a_value_does_not_fit"),
    "validation_errors": case("envs.test_spaces", "a_space_that_narrows_between_stages_is_applied"),
    "simulator_on_arrays": case(
        "envs.test_array_simulator", "training_and_validation_end_on_the_bits_of_the_scalar_task", cls=PPO, workers=4
    ),
    "combined_rewards": case("envs.test_rewards", "parts_of_a_combination_can_log"),
    "reward_values": case(
        "envs.test_rewards", "anything_else_raises_before_the_weights_change", bad=float("nan"), mode="dummy"
    ),
    "stray_stop": case("training.test_initial_states", "stop_iteration_from_a_simulator_is_not_the_end_of_the_data"),
    "finite_env": case("envs.test_finite", "bad_settings_are_named"),
    "any_marker": case(
        "envs.test_finite",
        "the_marker_still_ends_an_env_that_owns_its_data",
        space=gymnasium.spaces.Box(0, 1, (2,), bool),
    ),
    # Training
    "data_queue": case("training.test_initial_states", "a_queue_reads_an_item_when_it_is_asked_for"),
    "any_number": case("tracking.test_logs", "numbers_of_any_type_reach_the_writers", method="add_any"),
    "short_means": case("patches.test_speed", "writers_take_a_mean_without_np_mean"),
    "csv_writer": case("tracking.test_logs", "text_that_a_spreadsheet_would_run_is_written_as_text"),
    "plain_log_state": case("tracking.test_logs", "a_writers_state_holds_no_episode_under_way"),
    "native_algorithms": case("policies.test_native", "off_policy_samples_differ_from_one_iteration_to_the_next"),
    "whole_buffer": case("training.test_initial_states", "a_real_overflow_warns_once"),
    "light_collection": case("patches.test_speed", "qlibs_own_policy_is_spared_the_infos"),
    "vessel_single_env": case("envs.test_finite", "a_single_env_is_wrapped"),
    "vessel_weights": case("patches.test_weights", "a_vessel_loads_weights_under_another_generations_names"),
    "atomic_checkpoints": case(
        "training.test_checkpoints", "a_failed_save_leaves_the_last_checkpoint_whole", save_latest="link"
    ),
    "resumed_callbacks": case("training.test_checkpoints", "metrics_rows_survive_a_resume_from_stock_qlibs_checkpoint"),
    "metrics_writer": case("tracking.test_logs", "text_that_a_spreadsheet_would_run_is_written_as_text"),
    "logger_list": case(
        "tracking.test_logs", "on_env_reset_gets_its_own_observation_and_the_list_of_loggers_is_left_alone"
    ),
    "dealt_states": case(
        "training.test_initial_states", "evaluation_keeps_the_datasets_order_and_training_shuffles_each_lap"
    ),
    "safe_weights": case(
        "training.test_checkpoints", "a_file_that_needs_other_code_runs_it_only_if_trusted", zipped=True
    ),
    "exact_resume": case("training.test_checkpoints", "only_a_run_that_reached_its_limit_goes_on"),
    # Tracking
    "writers": case("tracking.test_writers", "pickle_writer_stores_whole_episodes_in_format_1"),
    "writer_events": case(
        "tracking.test_writers", "tensorboard_gets_metrics_losses_and_hparams_and_continues_after_a_resume"
    ),
    "writers_in_yaml": case("patches.test_quick_start", "the_training_command_builds_the_writers_of_its_yaml"),
    "mlflow_folder": case("tracking.test_writers", "qlibs_recorder_opens_its_default_folder"),
    # Qlib's policies
    "either_discrete": case(
        "envs.test_observations",
        "every_kind_of_space_of_either_family_reaches_the_network",
        mode="dummy",
        spaces=gymnasium.spaces,
        cls=PPO,
    ),
    "text_observations": case(
        "envs.test_observations",
        "every_kind_of_space_of_either_family_reaches_the_network",
        mode="dummy",
        spaces=gym.spaces,
        cls=PPO,
    ),
    "weight_file": case("patches.test_weights", "a_file_for_another_network_is_named"),
    "shared_trunk": case(
        "patches.test_shared_trunk", "the_trunk_runs_once_only_where_that_changes_nothing", layers=list, passes=2
    ),
    "short_recurrence": case("patches.test_speed", "recurrent_reads_no_bar_after_the_current_one"),
    # Any backtest
    "index_series": execution(scenarios.twap_backtest),
    "fill_operators": execution(scenarios.prepared_features),
    "last_valid_value": execution(scenarios.prepared_features),
    "feature_normalisation": execution(scenarios.prepared_features),
    "order_amounts": backtest("plain_backtests", "a_float32_amount_is_worked_with_in_float64"),
    "sampled_numbers": plain_backtest(plain_backtests.almgren_chriss),
    "target_weights": plain_backtest(plain_backtests.float32_weights),
    "exchange_numbers": plain_backtest(plain_backtests.float64_price_limit),
    "position_numbers": plain_backtest(plain_backtests.float32_position),
    "tied_scores": plain_backtest(plain_backtests.tied_scores),
    "indicator_types": backtest("plain_backtests", "pandas_indicators_add_up_to_floats"),
    "benchmark_type": plain_backtest(plain_backtests.benchmark_over_several_bars),
    "joblib_options": plain_backtest(plain_backtests.tied_scores),
    "priceless_periods": backtest("nested_backtest", "a_bar_without_prices_does_not_fail_the_backtest"),
    "last_day": backtest("commands", "the_last_day_trades_as_if_another_followed", with_simulator=False),
    "benchmark_bars": backtest("plain_backtests", "intraday_bars_alone_give_what_they_give_beside_daily_bars", bar=30),
    "fitting_period": case("patches.test_quick_start", "an_empty_fitting_period_is_named_and_leaves_no_statistics"),
    "missing_fields": case("patches.test_quick_start", "a_missing_field_is_named_with_its_file"),
    # The simple simulator and its data
    "simulator_history_types": execution(scenarios.history_types),
    "writable_quotes": case("patches.test_simulators", "a_subclass_may_move_the_market_and_extend_the_history"),
    "simulator_amounts": execution(scenarios.float32_episodes),
    "action_amounts": case("patches.test_simulators", "a_float32_action_gives_an_amount_in_float64"),
    "example_pickles": case("patches.test_data", "the_listed_classes_are_enough_for_the_examples_pickles"),
    "unfilled_metrics": backtest("commands", "unfilled_orders_keep_their_metrics"),
    "last_step_observation": case("patches.test_simulators", "the_last_current_step_observation_is_valid"),
    "simulator_errors": case("patches.test_bad_data", "an_order_outside_trading_hours"),
    "order_list_errors": case(
        "patches.test_bad_data",
        "a_bad_order_fails_the_evaluation",
        position=0,
        order={"amount": 0.0},
        message="amount is 0",
    ),
    "feature_errors": case("patches.test_bad_data", "missing_features_are_named"),
    "handler_caches": case("patches.test_data", "a_second_data_set_gets_its_own_prices"),
    "pickle_caches": case("patches.test_data", "the_older_file_format"),
    # Many orders at once, and costs
    "array_simulator": case(
        "patches.test_array_simulator", "a_callback_that_makes_its_own_vector_env_gets_qlibs_environments"
    ),
    "batched_mode": case("engine.test_batched", "a_finite_list_of_training_orders_runs_each_once"),
    "episode_minibatches": case("engine.test_batched", "minibatches_of_episodes_are_a_choice_for_ppo"),
    "execution_in_yaml": case("engine.test_batched", "with_costs_the_reward_is_net_and_pa_is_not"),
    # Order execution in Qlib's full backtest
    "backtest_concat": execution(scenarios.twap_backtest),
    "strategy_history_types": execution(scenarios.history_types),
    "data_folders": case("patches.test_data", "a_second_data_set_gets_its_own_backtest"),
    "market_hours": both_commands(15, 75),
    "bar_positions": both_commands(15, 75),
    "one_bar_steps": both_commands(30, 30),
    "order_bars": case("patches.test_data", "an_order_has_each_of_its_bars_once_among_other_stocks"),
    "portfolio_orders": backtest("portfolio", "top_k_buys_and_sells_each_stock_at_its_own_prices"),
    "quick_start_training": case("patches.test_quick_start", "every_old_key_is_named_with_its_successor"),
    "twap_step_count": backtest("trading_hours", "twap_relative_actions_of_one_are_twap"),
    "order_symbols": backtest("commands", "symbols_in_a_csv_keep_their_zeros"),
    "checked_backtest": case("patches.test_bad_data", "two_orders_on_a_day_cannot_share_a_cash_limit"),
    "cash_limit": backtest("commands", "a_cash_limit_needs_no_index_among_the_stocks"),
    "backtest_report": backtest("commands", "a_report_on_a_suspended_stock"),
    "backtest_warnings": backtest("commands", "a_backtest_logs_no_false_alarm"),
}


def prepare(row, request, cleanup):
    """The row's test, ready to be called, in a new folder and with fixtures of its own. `cleanup` is an ExitStack."""
    module_name, name, arguments = EVIDENCE[row]
    module, patch = importlib.import_module(module_name), cleanup.enter_context(pytest.MonkeyPatch.context())
    known = {**arguments, "monkeypatch": patch, "tmp_path": request.getfixturevalue("tmp_path_factory").mktemp(row)}
    # As in a new process, whatever other tests have built.
    patch.setattr(generation, "is_old_by_default", "old_by_default" in _changes.applied)
    patch.chdir(known["tmp_path"])

    def value(name):
        if name not in known:
            fixture = getattr(module, name, None) or (conftest.own_market if name == "own_market" else None)
            known[name] = request.getfixturevalue(name) if fixture is None else bound(inspect.unwrap(fixture))()
            if inspect.isgenerator(known[name]):
                known[name] = cleanup.enter_context(contextlib.contextmanager(lambda: known[name])())
        return known[name]

    def bound(function):
        return functools.partial(function, **{name: value(name) for name in inspect.signature(function).parameters})

    return bound(getattr(module, name))
