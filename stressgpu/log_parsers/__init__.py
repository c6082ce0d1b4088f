"""Parsers of the logs that cuDNN and the kernel write. Each turns text into records, and concludes nothing."""
