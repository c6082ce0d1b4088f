"""Diagnoses the facts that were read from a text, such as a pasted error or a program's output."""
