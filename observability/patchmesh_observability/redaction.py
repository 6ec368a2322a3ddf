"""Removes secrets from text."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


def secrets_in(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in env.items() if len(value) >= 8 and _SECRET_NAME.search(name)
    }


def redact(text: str, env: Mapping[str, str] = os.environ) -> str:
    for name, value in secrets_in(env).items():
        text = text.replace(value, f"${name}")
    return _URL_CREDENTIALS.sub("", text)
