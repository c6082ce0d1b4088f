"""Turns a run's events into its report. Everything here is a pure function of the events."""
