"""Parsers that turn the logs of cuDNN and of the kernel into records. They draw no conclusions."""
