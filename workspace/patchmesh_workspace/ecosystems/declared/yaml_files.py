"""Reading YAML from an untrusted repository."""

from functools import lru_cache
from typing import Any

from patchmesh_workspace.ecosystems.declared.jobs import items, table

_MAX_DEPTH = 30
_MAX_ALIASES = 500


@lru_cache(maxsize=64)
def load_yaml(text: str) -> dict[str, Any]:
    """Return a file's top-level table, in which every scalar is a string, or {} if it is malformed.

    It is built from the parser's events: the library's loaders reject GitLab's tags, read the
    version 3.10 as 3.1, and recurse without a limit. Callers must not change the result.
    """
    if not text:
        return {}
    import yaml

    anchors: dict[str | None, Any] = {}
    open_nodes: list[tuple[str | None, list[Any]]] = [(None, [])]
    aliases = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            value: Any
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, []))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, children = open_nodes.pop()
                value = _table(children) if isinstance(event, yaml.MappingEndEvent) else children
                anchors[anchor] = value
                open_nodes[-1][1].append(value)
            elif isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = event.value
                open_nodes[-1][1].append(event.value)
            elif isinstance(event, yaml.AliasEvent):
                aliases += 1
                open_nodes[-1][1].append(anchors.get(event.anchor))
            if len(open_nodes) > _MAX_DEPTH or aliases > _MAX_ALIASES:
                return {}
    except (yaml.YAMLError, ValueError):
        return {}
    return table(next(reversed(open_nodes[0][1]), None))


def _table(children: list[Any]) -> dict[str, Any]:
    pairs = zip(children[::2], children[1::2], strict=True)
    own = {key: value for key, value in pairs if isinstance(key, str)}
    merged = reversed(items(own.pop("<<", None)))
    return {key: value for other in merged for key, value in table(other).items()} | own
