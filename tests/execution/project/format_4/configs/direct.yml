# Starts as each symbol's VWAP, and learns from the gradient of the costs by how much to depart from it.
# Paths are relative to the project folder. From there, run:
#   qlib-rl-compat train . --config direct

trainer:
  vessel:
    class: DirectVessel
    module_path: qlib_rl_compat.execution
  max_epoch: 2  # iterations; raise it and pass --resume to train on
  episode_per_collect: 20480  # orders drawn in one iteration
  repeat_per_collect: 1  # passes over them
  batch_size: 256  # orders in one update
  buffer_size: 128000  # the most steps of training orders to hold in memory and draw from
  val_every_n_epoch: 1
  monitor: val/score  # what makes one validation better than another
  floor: true  # keep VWAP unless validation shows a gain beyond noise

state_interpreter:  # the time, the order's window and size, today's volume against the usual, and these features
  class: MarketStateInterpreter
  module_path: qlib_rl_compat.execution
  kwargs:
    bars_per_step: 2
    processed_data_provider:
      class: HandlerProcessedDataProvider
      module_path: qlib.rl.data.native
      kwargs:
        data_dir: data/pickle
        feature_columns_today: ["$close"]
        feature_columns_yesterday: ["$close_1"]
action_interpreter:  # the share of what is left to trade in the next step
  class: ShareActionInterpreter
  module_path: qlib_rl_compat.execution
policy:
  class: DirectPolicy
  module_path: qlib_rl_compat.execution
  kwargs:
    lr: 0.01
    hidden_dim: 32

simulator:
  data_granularity: 15  # minutes in a bar
  time_per_step: 30  # minutes between decisions
  objective: cost  # or tracking, of the market's VWAP; or shortfall, against the arrival price and with risk
  risk_aversion: 1.0  # for shortfall, where an order has none of its own
  lot_size: null  # for whole lots only: such as 100, or by symbol, as {default: 100, "688001": 200}
  vol_limit: 0.25  # the largest share of a bar's volume to trade
  costs:  # bp is basis points of the traded value; enter your own fees, tax and spread
    fee_bp: 0
    sell_tax_bp: 0
    half_spread_bp: 0
    by_symbol: {}  # other values of those three for some symbols, such as {AAPL: {half_spread_bp: 0.3}}
    impact: 0.142  # a fill costs impact x daily volatility x (its share of the bar's volume) ^ impact_exponent
    impact_exponent: 0.6
    unfilled_bp: 10  # an unfilled share is charged the worst price and cost that it could have had, plus this

data:
  source:
    order_dir: data/orders
    feature_root_dir: data/pickle
    feature_columns_today: ["$close0", "$volume0"]  # the price and volume that orders trade against
    feature_columns_yesterday: []
    default_start_time_index: 0  # orders run between these trading minutes of 09:30-11:30
    default_end_time_index: 120

env:
  concurrency: 1024  # validation orders simulated side by side
  parallel_mode: batched

runtime:
  seed: 1
  use_cuda: false
  threads: 1  # for torch; more pay only with a larger network and idle cores
