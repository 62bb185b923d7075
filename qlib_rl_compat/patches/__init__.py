"""The only code that changes other people's code.

A patch is a row of ``activation/table.py``. Its code is the function of its name, in the file that has the path of
the upstream module. A file whose name starts with an underscore holds what those functions share.
"""
