"""The rules that find the cause of a fault."""
