# TWAP on the test orders, in Qlib's full backtest.
# Paths are relative to the project folder. From there, run:
#   python -m qlib.rl.contrib.backtest --config_path configs/twap.yml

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
output_dir: outputs/twap

strategies:
  30min:  # spreads each step's amount evenly over its bars
    class: TWAPStrategy
    module_path: qlib.contrib.strategy.rule_strategy
    kwargs: {}
  1day:  # divides the order among the steps
    class: TWAPStrategy
    module_path: qlib.contrib.strategy.rule_strategy
    kwargs: {}
