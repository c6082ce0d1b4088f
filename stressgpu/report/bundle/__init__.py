"""Builds `bundle.zip`: a copy of a run with private names masked, small enough to attach to a bug report."""
