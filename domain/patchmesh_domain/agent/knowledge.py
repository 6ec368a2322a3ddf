"""Knowledge from outside the repository."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

Library = Literal["arxiv", "elicit", "openalex"]
# A task's settings are logged, so there is no room in it for a login or a query.
_ServiceUrl = Annotated[str, Meta(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?\Z", max_length=500)]

_MAX_PACKAGES = 5
_AFFIXES = re.compile(r"^@[^/]+/(?=.+-)|^(python-|node-|py(?=.{4}))|-(py|python|js)$")


class KnowledgeSettings(Struct, frozen=True):
    sources: tuple[Library, ...] = ()
    urls: dict[Library, _ServiceUrl] = {}
    dependencies: bool = True


class Upload(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A document's content, in one of two forms."""

    name: str = "document"
    content: str = ""
    base64: bytes = b""
    problem: str = ""  # in place of either: why the client could not fetch it


class SubmittedDocument(Struct, frozen=True):
    """A document that the person gave with a task. It has one of the fields after its name."""

    name: str
    text: str = ""  # only until the task is stored
    blob: str = ""  # of its text
    url: str = ""  # a public one, which a worker fetches
    path: str = ""  # in the repository, at the task's base
    problem: str = ""  # why the client could not fetch it


class Package(Struct, frozen=True):
    """A dependency that a manifest declares."""

    ecosystem: str
    name: str
    folder: str = ""  # the manifest's


class ReadingList(Struct, frozen=True):
    docs: tuple[SubmittedDocument, ...]
    packages: tuple[Package, ...]
    libraries: tuple[Library, ...]


class Document(Struct, frozen=True):
    """One that was kept for a task."""

    title: str
    origin: str
    blob: str  # of its text
    form: Literal["whole", "synthesis", "excerpts"]
    digest: str  # what agents start with


class GatheredDocuments(Struct, frozen=True, tag="gathered"):
    documents: tuple[Document, ...]
    notes: tuple[str, ...]  # for the person: what could not be had, and why
    missing: tuple[str, ...] = ()  # the names of the person's own documents among that


def packages_named(text: str, packages: Iterable[Package]) -> tuple[Package, ...]:
    """Those that the text names: `PyYAML` also as `yaml`, and `zod` also in `zod.object`."""
    words = set(re.findall(r"[\w@/.-]+", _canonical(text)))
    for separator in "/.":
        words |= {part for word in words for part in word.split(separator)}
    words |= {word.rstrip(".") for word in words}

    def is_named(package: Package) -> bool:
        name = _canonical(package.name)
        return name in words or _AFFIXES.sub("", name) in words

    return tuple(filter(is_named, packages))[:_MAX_PACKAGES]


def _canonical(name: str) -> str:
    return name.lower().replace("_", "-")
