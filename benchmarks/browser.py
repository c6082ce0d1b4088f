"""Runs headless Chromium, with no network access except to this machine."""

import os
import shutil
import subprocess
import tempfile

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--no-proxy-server", "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)  # fmt: skip
_TIMEOUT_SECONDS = 120


def chromium(*arguments: str) -> str:
    """Runs Chromium with these arguments, and returns its standard output."""
    if CHROMIUM is None:
        raise SystemExit("No chromium is on PATH.")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium needs this to start as root
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_FLAGS, *as_root, f"--user-data-dir={profile}", *arguments]
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", check=True, timeout=_TIMEOUT_SECONDS
        )
    return done.stdout
