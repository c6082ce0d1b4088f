"""What was typed at a shell. It is not what a program printed, even if it holds a message to look for."""

import re

_MOST_NAMES = 16

_WORD = r"""(?:"[^"]{0,300}"|'[^']{0,300}'|\\.|[^\s"'\\`])++"""
_NAME = r"\w[\w.-]{0,63}"
_LOGIN = rf"(?<![\w.+:/-])({_NAME}@{_NAME})(?:[: ][^\s$#%]{{0,200}})? ?\]?[$#%]"
_PROMPT = rf"(?:{_LOGIN}|(?<!\S)\$|\b[A-Z]:\\[^>\s]{{0,200}}>)"
# Where lines were joined, a command ends at the first word that looks like output.
_TYPED = re.compile(
    rf"{_PROMPT}(?P<words>(?: +(?!(?:[A-Z]\w*+(?!=)|\[|\w\S*:(?!\S)|\d{{4}}-\d\d-)){_WORD})++)"
)
_SETTING = re.compile(r"\w[\w.-]*=")
# These are told by their names, since people often leave the prompt out.
_SEARCH = re.compile(
    r"(?<![\w.-])(?:(?:[efz]?grep|rg|g?awk|findstr|[Ss]elect-[Ss]tring|sed(?= -)|echo(?= [\"'-]))(?= )|"
    r"journalctl(?: -\S+)*? -g|--grep=?)"
    rf"(?: +(?:-[ABCm] \d+|(?!-e )-[\w=-]+|/[A-Za-z](?= )|for))*+(?: +-e)?"
    rf"(?: */[^/]{{1,80}}/| *{_WORD})"
    rf"(?: +-e +{_WORD}|(?: +-\w+)* +\d+\b)*"
)
_ANY_SIGN = re.compile(r"[$#%>]|grep|rg |awk|findstr|-[Ss]tring|sed |echo|journalctl")
_HOME = re.compile(rf"(?i:[\\/]Users[\\/])\w[\w.' -]{{0,63}}[\\/]|(?:/home\d?/|(?i:[\\/]Users[\\/])){_NAME}")
_LOGGING_HOST = re.compile(rf"\d:\d\d[\d.:+Z-]{{0,20}} ({_NAME}) kernel:")


def _only_settings(typed: re.Match[str]) -> str:
    """`CUDA_VISIBLE_DEVICES=1` and `torch==2.1` still say how the program was run."""
    return " ".join(["$", *filter(_SETTING.match, re.findall(_WORD, typed["words"])), ";"])


def without_commands(line: str) -> str:
    return _TYPED.sub(_only_settings, _SEARCH.sub("grep", line)) if _ANY_SIGN.search(line) else line


def names(text: str) -> tuple[str, ...]:
    """Prompts, home folders and hosts, each in a form from which a bundle learns what to mask."""
    hosts = [f"hostname={host}" for host in _LOGGING_HOST.findall(text)]
    found = (re.findall(_LOGIN, text), _HOME.findall(text), hosts)
    return tuple(name for kind in found for name in list(dict.fromkeys(kind))[:_MOST_NAMES])
