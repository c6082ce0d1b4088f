"""Reads a pasted failure and ranks its possible causes.

It is not named `explain`, because a subpackage of that name would hide the function `stressgpu.explain`.
"""
