"""Reads the facts in a text about a failure. `diagnose/error_text/` finds the causes from those facts.

It is not named `explain`, because a subpackage of that name would hide the function `stressgpu.explain`.
"""
