"""A project's training configs: writing, reading, changing and checking them."""
