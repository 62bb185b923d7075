"""The functions that `execution` exports. No module here has the name of one, which importing it would hide."""
