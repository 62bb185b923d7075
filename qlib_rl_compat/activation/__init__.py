"""The start-up hook, the import finder, the patch table and the switch."""
