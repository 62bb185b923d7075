# PPO, rewarded once for each order.
# Paths are relative to the project folder. From there, run either of:
#   qlib-rl-compat train . --config ppo
#   python -m qlib.rl.contrib.train_onpolicy --config_path configs/ppo.yml --run_backtest

trainer:
  max_epoch: 24  # iterations, each one collect and one update; raise it and pass --resume to train on
  episode_per_collect: 512  # orders in one collect
  repeat_per_collect: 4  # PPO's passes over them
  batch_size: 512
  minibatches: episodes  # each holds whole orders, which is faster; steps mixes them, as Qlib does
  val_every_n_epoch: 4
  monitor: val/score  # what makes one validation better than another
  earlystop_patience: 10  # validations without a better one before training stops
  checkpoint_every_n_iters: 1
  checkpoint_path: outputs/ppo  # for Qlib's command; qlib-rl-compat train writes to runs/
  # Only qlib-rl-compat train reads the rest of this section.
  buffer_size: 20000  # steps; keep it above episode_per_collect x max_step
  floor: true  # start as VWAP, and keep that unless validation shows a gain beyond noise

reward:
  class: NetPPOReward  # paid once for each order: -1 if, after costs, it did worse than TWAP
  module_path: qlib_rl_compat.execution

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
  concurrency: 256  # orders simulated side by side
  parallel_mode: batched  # all at once, on arrays

runtime:
  seed: 1
  use_cuda: false
  threads: 1  # for torch, under qlib-rl-compat train; more pay only with a larger network and idle cores
