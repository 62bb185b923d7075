"""Files and frames of bars, turned into whole trading days. Nothing here knows of Qlib RL or of projects."""
