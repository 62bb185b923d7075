# The policy of opds.yml on the test orders, in Qlib's full backtest.
# Paths are relative to the project folder. From there, run:
#   python -m qlib.rl.contrib.backtest --config_path configs/backtest_opds.yml
# weight_file names what qlib-rl-compat train keeps. Qlib's trainer writes outputs/opds/checkpoints/latest.pth.

order_file: data/orders/backtest.pkl  # one test order for each symbol and day, which is all that this backtest can hold
start_time: "09:30"
end_time: "11:29"
data_granularity: 15min
qlib:
  provider_uri_15min: data/bin
exchange:
  deal_price: ["$close", "$close"]  # for buys and for sells
  limit_threshold: null  # no price limits
  volume_threshold: null  # no cap on the share of a bar's volume
  trade_unit: null  # no round lots, as in training
concurrency: 1  # processes; each takes one symbol at a time
output_dir: outputs/backtest_opds

strategies:
  30min:  # spreads each step's amount evenly over its bars
    class: TWAPStrategy
    module_path: qlib.contrib.strategy.rule_strategy
    kwargs: {}
  1day:  # divides the order among the steps
    class: SAOEIntStrategy
    module_path: qlib.rl.order_execution.strategy
    kwargs:
      data_granularity: 15
      # Keep what follows the same as in opds.yml.
      state_interpreter:  # what the policy sees: today's bars so far, yesterday's, and its own position
        class: FullHistoryStateInterpreter
        module_path: qlib.rl.order_execution.interpreter
        kwargs:
          data_dim: 5
          data_ticks: 8  # bars in a day
          max_step: 4  # decisions in a day
          processed_data_provider:
            class: HandlerProcessedDataProvider
            module_path: qlib.rl.data.native
            kwargs:
              data_dir: data/pickle
              feature_columns_today: ["$open", "$high", "$low", "$close", "$volume"]
              feature_columns_yesterday: ["$open_1", "$high_1", "$low_1", "$close_1", "$volume_1"]
      action_interpreter:
        class: VolumePaceActionInterpreter
        module_path: qlib_rl_compat.execution
        kwargs:
          paces: [0.25, 0.7, 1, 1.4, 3]  # the policy's choices; 1 spreads what is left over the usual volume
          curve: null  # each symbol's own, from its previous 60 days in data_dir
          data_dir: data/pickle
          bars_per_step: 2
      network:
        class: Recurrent
        module_path: qlib.rl.order_execution.network
        kwargs:
          hidden_dim: 32
      policy:
        class: PPO
        module_path: qlib.rl.order_execution.policy
        kwargs:
          lr: 0.003
          gae_lambda: 0.8
          weight_file: runs/opds/seed-1/checkpoints/best.pth
