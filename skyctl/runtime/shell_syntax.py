"""Splits a bash script into the simple commands that it runs. Pure.

Nothing is expanded: a word loses its quotes, keeps its variables, and has `$()` in place of a substitution, whose own
commands come first. Text that is not valid bash gives whatever commands can be made out, and never an error.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field

_BLANK = re.compile(r"(?:[ \t\r]|\\\n)*(?:#.*)?")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|&>>?|[<>]&|>[>|]|<>|[<>](?!\())[ \t]*")
_OPERATOR = re.compile(r";;&?|;&|&&|\|\||\|&|[;&|()\n]")
_PLAIN = re.compile(r"[^ \t\r\n;&|()<>\\'\"`$]+")
_PLAIN_IN_QUOTES = re.compile(r"[^\\\"`$]+")
_SINGLE_QUOTED = re.compile(r"'([^']*)'?|\$'((?:\\.|[^'])*)'?", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:\\.|[^`])*)`?", re.DOTALL)
_ARITHMETIC = re.compile(r"\$?\(\((?:[^()]|\([^()]*\))*\)\)")
_PARAMETER = re.compile(r"\$\{[^{}$`]*\}")
_EMPTY_PARENTHESES = re.compile(r"[ \t]*\)")
_GIVING_UP = re.compile(r"[\s\\]*(\{(?:[^{}]|\$\{[^{}]*\})*?\s)?(exit|return|die|fail|false)\b(?! 0)")
_TESTING = ("if", "elif", "while", "until", "!")
_KEYWORDS = (*_TESTING, "then", "else", "do", "fi", "done", "{", "}")


@dataclass(slots=True)
class Command:
    words: list[str] = field(default_factory=list)  # a function's definition is `function NAME`
    may_fail: bool = False  # the script goes on another way if it does, as in `if` or before `||`
    here_document: str = ""


def commands_in(script: str) -> list[Command]:
    commands: list[Command] = []
    with suppress(RecursionError):
        _Reader(script, commands).read_list()
    return commands


class _Reader:
    def __init__(self, text: str, commands: list[Command]) -> None:
        self._text = text
        self._at = 0
        self._commands = commands
        self._documents: list[tuple[Command, str, bool]] = []  # that follow this line: whose, its end, and if quoted

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _take_text(self, *choices: str) -> str:
        found = next((choice for choice in choices if self._text.startswith(choice, self._at)), "")
        self._at += len(found)
        return found

    def read_list(self, is_nested: bool = False) -> None:
        """Reads to the end of the text, or if it is nested to its closing parenthesis."""
        command, in_pattern, first = Command(), False, len(self._commands)
        while self._take(_BLANK) and self._at < len(self._text):
            words = command.words
            if self._take(_ARITHMETIC):
                continue
            if redirection := self._take(_REDIRECTION):
                self._read_redirection(command, redirection[1])
            elif not (found := self._take(_OPERATOR)):
                word = self._read_word()
                if in_pattern:
                    in_pattern = word != "esac"
                elif word == "in" and words[:1] == ["case"]:
                    command, in_pattern = Command(), True
                elif word == "{" and words[:1] == ["function"]:
                    self._commands.append(command)
                    command = Command()
                elif words or word not in _KEYWORDS:
                    words.append(word)
                else:
                    command.may_fail = word in _TESTING
            elif (operator := found[0]) != "\n" and (in_pattern or (words[:1] == ["[["] and "]]" not in words)):
                in_pattern = in_pattern and operator != ")"
            elif operator == "(" and words and self._take(_EMPTY_PARENTHESES):
                command.words = ["function", words[-1]]
                self._commands.append(command)
                command = Command()
            elif operator == "(" and words and words[-1].endswith("="):
                self._read_array()
            elif operator == "(":
                self.read_list(is_nested=True)
            else:
                self._commands += [command] if words else []
                has_fallback = operator == "||" and not _GIVING_UP.match(self._text, self._at)
                for each in self._commands[first:] if has_fallback else ():
                    each.may_fail = True
                if operator not in ("&&", "|", "|&"):
                    first = len(self._commands)
                if operator == "\n":
                    self._read_documents()
                if operator == ")" and is_nested:
                    return
                command, in_pattern = Command(), in_pattern or operator in (";;", ";;&", ";&")
        self._commands += [command] if command.words else []

    def _read_array(self) -> None:
        while self._take(_BLANK) and self._at < len(self._text) and not self._take_text(")"):
            if not (self._take(_OPERATOR) or self._take(_REDIRECTION)):
                self._read_word()

    def _read_redirection(self, command: Command, operator: str) -> None:
        start, target = self._at, self._read_word()
        if operator in ("<<", "<<-"):
            self._documents.append((command, target, self._text[start : self._at] != target))

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for command, last_line, is_quoted in documents:
            end = re.compile(rf"^\t*{re.escape(last_line)}$|\Z", re.MULTILINE).search(self._text, self._at)
            assert end
            command.here_document, self._at = self._text[self._at : end.start()], end.end()
            if not is_quoted:
                _Reader(command.here_document.replace('"', ""), self._commands)._read_double_quoted()

    def _read_word(self) -> str:
        word = ""
        while self._at < len(self._text):
            if found := self._take(_PLAIN):
                word += found[0]
            elif found := self._take(_SINGLE_QUOTED):
                word += found[1] or found[2] or ""
            elif self._take_text('"'):
                word += self._read_double_quoted()
            elif self._take_text("<(", ">("):
                self.read_list(is_nested=True)
                word += "$()"
            elif self._text[self._at] in "\\`$":
                word += self._read_expansion()
            else:
                break
        return word

    def _read_double_quoted(self) -> str:
        text = ""
        while self._at < len(self._text) and not self._take_text('"'):
            text += found[0] if (found := self._take(_PLAIN_IN_QUOTES)) else self._read_expansion()
        return text

    def _read_expansion(self) -> str:
        """Reads what starts with a backslash, a backtick or a dollar sign."""
        if found := self._take(_ARITHMETIC) or self._take(_PARAMETER):
            return found[0]
        if found := self._take(_BACKTICKS):
            self._commands += commands_in(found[1])
            return "$()"
        if self._take_text("$("):
            self.read_list(is_nested=True)
            return "$()"
        self._take_text("\\")
        self._at += 1
        return self._text[self._at - 1 : self._at].strip("\n")
