"""Turns a `Report` into files and terminal text.

`sections/` decides what a report says, as a `document.Document`. The `terminal`, `markdown` and `html`
renderers only lay that document out.
"""
