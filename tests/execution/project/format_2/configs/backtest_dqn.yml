# The policy of dqn.yml on the test orders, in Qlib's full backtest.
# Paths are relative to the project folder. From there, run:
#   python -m qlib.rl.contrib.backtest --config_path configs/backtest_dqn.yml
# weight_file names what qlib-rl-compat train keeps. Qlib's trainer writes outputs/dqn/checkpoints/latest.pth.

order_file: data/orders/backtest.pkl  # one test order for each symbol and day, which is all that this backtest can hold
start_time: "01:00"  # the stored times are the real ones moved by +180 minutes
end_time: "12:59"
data_granularity: 30min
qlib:
  provider_uri_30min: data/bin
exchange:
  deal_price: ["$close", "$close"]  # for buys and for sells
  limit_threshold: null  # no price limits
  volume_threshold: null  # no cap on the share of a bar's volume
  trade_unit: null  # no round lots, as in training
concurrency: 1  # processes; each takes one symbol at a time
output_dir: outputs/backtest_dqn

strategies:
  60min:  # spreads each step's amount evenly over its bars
    class: TWAPStrategy
    module_path: qlib.contrib.strategy.rule_strategy
    kwargs: {}
  1day:  # divides the order among the steps
    class: SAOEIntStrategy
    module_path: qlib.rl.order_execution.strategy
    kwargs:
      data_granularity: 30
      # Keep what follows the same as in dqn.yml.
      state_interpreter:  # what the policy sees: today's bars so far, yesterday's, and its own position
        class: FullHistoryStateInterpreter
        module_path: qlib.rl.order_execution.interpreter
        kwargs:
          data_dim: 6
          data_ticks: 19  # bars in a day
          max_step: 10  # decisions in a day
          processed_data_provider:
            class: HandlerProcessedDataProvider
            module_path: qlib.rl.data.native
            kwargs:
              data_dir: data/pickle
              feature_columns_today: ["$open", "$high", "$low", "$close", "$volume", "$signal_alpha"]
              feature_columns_yesterday: ["$open_1", "$high_1", "$low_1", "$close_1", "$volume_1", "$signal1_alpha"]
      action_interpreter:
        class: VolumePaceActionInterpreter
        module_path: qlib_rl_compat.execution
        kwargs:
          paces: [0.25, 0.7, 1, 1.4, 3]  # the policy's choices; 1 spreads what is left over the usual volume
          curve: [0.999, 1.005, 1.011, 0.981, 0.987, 0.993, 0.999, 1.005, 1.011, 1.015]  # the usual volume of a bar in each step, from the training days
          bars_per_step: 2
      network:
        class: Recurrent
        module_path: qlib.rl.order_execution.network
        kwargs:
          hidden_dim: 32
      policy:
        class: DQN
        module_path: qlib.rl.order_execution.policy
        kwargs:
          lr: 0.004
          discount_factor: 1.0
          estimation_step: 10
          weight_file: runs/dqn/seed-1/checkpoints/best.pth
