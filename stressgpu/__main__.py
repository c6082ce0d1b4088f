"""The entry point of `python -m stressgpu`."""

from stressgpu.cli import main

main()
