"""Modules, classes and functions of the specification that no comparison runs, each with its reason."""

LEFT_OUT = {}
