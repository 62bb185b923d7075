"""Order execution: repairs, the fast path, projects and reports."""
