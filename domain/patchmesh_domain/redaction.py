"""Keeps secrets out of text that is logged, stored, posted or shown to a model."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

# Replacing a shorter value, such as "none" or "true", would garble ordinary text.
_SHORTEST_SECRET = 6
_SHORTEST_GUESS = 8  # for a value that only its variable's name marks as a secret
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_URL_PASSWORD = re.compile(r"://[^/:\s]*:([^/\s]+)@")
_HEADER_VALUE = re.compile(r"(?m):[ \t]*(?:(?:Bearer|Basic) +)?(.+)")


class Redactor:
    """Replaces known secrets with `${NAME}`, also where they are URL-encoded or JSON-escaped."""

    def __init__(self, secrets: Iterable[tuple[str, str]]) -> None:
        """Take the name and the value of each secret."""
        placeholders = {
            form: f"${{{name}}}"
            for name, value in secrets
            if len(value.strip()) >= _SHORTEST_SECRET
            for form in (value.strip(), quote(value, errors="replace"), json.dumps(value)[1:-1])
        }
        # The longest go first, since one secret can contain another.
        self._replacements = sorted(placeholders.items(), key=lambda pair: -len(pair[0]))

    @classmethod
    def for_environment(cls, env: Mapping[str, str]) -> "Redactor":
        """Return a redactor for the keys, custom headers and URL passwords among the variables."""
        return cls(pair for pair in _likely_secrets(env) if len(pair[1]) >= _SHORTEST_GUESS)

    def hide(self, text: str) -> str:
        for secret, placeholder in self._replacements:
            text = text.replace(secret, placeholder)
        return text


def redact(text: str, env: Mapping[str, str] = os.environ) -> str:
    """Return a message without the secrets of an environment, and without any URL's login."""
    return _URL_LOGIN.sub("", Redactor.for_environment(env).hide(text))


def _likely_secrets(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in env.items():
        found = _URL_PASSWORD.findall(value)
        if _SECRET_NAME.search(name):
            found.append(value)
        if name.endswith("_HEADERS"):
            found += _HEADER_VALUE.findall(value)
        yield from ((name, secret) for secret in found)
