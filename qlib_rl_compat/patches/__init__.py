"""The only code that changes other people's code.

A row of the table is the function of its name, in the file that has the path of the upstream module. A file whose
name starts with an underscore holds what those functions share.
"""
