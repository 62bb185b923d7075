"""Files and frames of bars, turned into whole trading days. Nothing here knows of Qlib RL.

`reading` gives `Bars`, `sessions` finds their trading hours, and `days` lays them out, with the checks of `cleaning`.
`later_bars` reads bars as a project's were read, and `live` tells which of them a live call lacks.
"""
