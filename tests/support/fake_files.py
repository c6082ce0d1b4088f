"""Writes the files of a fake installation."""

SITE = "lib/python3.12/site-packages"


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(text))
    return path
