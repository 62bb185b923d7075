"""The functions that `execution` exports. No module shares a function's name, since importing it would hide that."""
