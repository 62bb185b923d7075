"""When a market trades: its hours, auctions, time zone and calendar."""
