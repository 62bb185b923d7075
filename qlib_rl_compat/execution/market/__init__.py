"""Files and frames of bars, turned into whole trading days. Nothing here knows of Qlib RL.

`reading` gives `Bars`, `sessions` finds their trading hours, and `days` lays them out, with the checks of `cleaning`.
`live` tells which bars a live call lacks.
"""
