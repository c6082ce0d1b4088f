"""Removes shell commands from a text, and finds the user and host names in it.

A command such as `grep "Xid 79"` holds an error message, but does not show that the error happened.
"""

import re

_MAX_NAMES = 16

# One argument, with any quotes and escapes.
_SHELL_WORD = r"""(?:"[^"]{0,300}"|'[^']{0,300}'|\\.|[^\s"'\\`])++"""
_NAME = r"\w[\w.-]{0,63}"
# A prompt with a user and host: "me@box:~/run$" or "[me@box run]$".
_LOGIN = rf"(?<![\w.+:/-])({_NAME}@{_NAME})(?:[: ][^\s$#%]{{0,200}})? ?\]?[$#%]"
# Any prompt: the form above, a single "$", or "C:\run>".
_PROMPT = rf"(?:{_LOGIN}|(?<!\S)\$|\b[A-Z]:\\[^>\s]{{0,200}}>)"
# A prompt and its command. In joined lines, the command ends at the first word that looks like output.
_TYPED_COMMAND = re.compile(
    rf"{_PROMPT}(?P<words>(?: +(?!(?:[A-Z]\w*+(?!=)|\[|\w\S*:(?!\S)|\d{{4}}-\d\d-)){_SHELL_WORD})++)"
)
_ASSIGNMENT = re.compile(r"\w[\w.-]*=")
# A search command with its options and patterns. It is found by name, as people often omit the prompt.
_SEARCH_COMMAND = re.compile(
    r"(?<![\w.-])(?:(?:[efz]?grep|rg|g?awk|findstr|[Ss]elect-[Ss]tring|sed(?= -)|echo(?= [\"'-]))(?= )|"
    r"journalctl(?: -\S+)*? -g|--grep=?)"
    rf"(?: +(?:-[ABCm] \d+|(?!-e )-[\w=-]+|/[A-Za-z](?= )|for))*+(?: +-e)?"
    rf"(?: */[^/]{{1,80}}/| *{_SHELL_WORD})"
    rf"(?: +-e +{_SHELL_WORD}|(?: +-\w+)* +\d+\b)*"
)
# A quick test that lets most lines skip the slow patterns above.
_MAY_HOLD_COMMAND = re.compile(r"[$#%>]|grep|rg |awk|findstr|-[Ss]tring|sed |echo|journalctl")
_HOME_FOLDER = re.compile(
    rf"(?i:[\\/]Users[\\/])\w[\w.' -]{{0,63}}[\\/]|(?:/home\d?/|(?i:[\\/]Users[\\/])){_NAME}"
)
# The host in "10:00:00 node7 kernel:".
_SYSLOG_HOST = re.compile(rf"\d:\d\d[\d.:+Z-]{{0,20}} ({_NAME}) kernel:")


def _keep_assignments(command: re.Match[str]) -> str:
    """Keeps only words like `CUDA_VISIBLE_DEVICES=1` and `torch==2.1`, which show how a program was run."""
    return " ".join(["$", *filter(_ASSIGNMENT.match, re.findall(_SHELL_WORD, command["words"])), ";"])


def without_commands(line: str) -> str:
    """Returns the line without its shell commands and search patterns."""
    return (
        _TYPED_COMMAND.sub(_keep_assignments, _SEARCH_COMMAND.sub("grep", line))
        if _MAY_HOLD_COMMAND.search(line)
        else line
    )


def private_names(text: str) -> tuple[str, ...]:
    """Returns the prompts, home folders and host names in the text, in forms that a bundle can mask."""
    hosts = [f"hostname={host}" for host in _SYSLOG_HOST.findall(text)]
    found = (re.findall(_LOGIN, text), _HOME_FOLDER.findall(text), hosts)
    return tuple(name for kind in found for name in list(dict.fromkeys(kind))[:_MAX_NAMES])
