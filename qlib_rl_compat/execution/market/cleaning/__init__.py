"""Finding and mending faults in bars: bad rows, bad ticks, splits, and volumes in another unit."""
