"""Statistics, charts and the page that compare a project's runs with the baselines."""
