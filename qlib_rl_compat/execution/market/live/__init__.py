"""What a live call is given, read and checked: the order, the time, and which bars are missing."""
