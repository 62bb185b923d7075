"""A project on disk: its folder, its runs and their results, in this format and in earlier ones."""
