"""Reports on a project's runs. Not named `report`, which is the function that `execution` exports."""
