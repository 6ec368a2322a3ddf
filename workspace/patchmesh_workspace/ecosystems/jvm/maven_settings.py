"""Reading the user's Maven settings, and writing versions without secrets for the sandbox."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import basic

_ENCRYPTED = re.compile(r"\{[A-Za-z0-9+/=]+\}")


def parse_xml(text: str | bytes) -> Element:
    """Parse a settings file or a POM, and drop the namespaces from its tags."""
    root = fromstring(text.strip() or "<empty/>")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def write_settings(settings: RegistrySettings, online: str, offline: str) -> None:
    """Register the user's repositories, and write the settings for setup and for later commands.

    Both name the same repositories, because Maven uses a download only for the one it came from.
    """
    files = [_load(settings, path) for path in _settings_files(settings)]
    logins = {_text(s, "id"): _login(s) for f in reversed(files) for s in f.findall("servers/*")}

    def public(parent: Element, given: Element, *keys: str) -> None:
        url = settings.register(_text(given, "url"), logins.get(_text(given, "id")))
        if url:
            _add(parent, given.tag, url=url).extend(e for e in given if e.tag in ("id", *keys))

    root = Element("settings")
    SubElement(root, "localRepository").text = "${env.PATCHMESH_TOOLS}/maven/repository"
    mirrors, profiles, active = (
        SubElement(root, tag) for tag in ("mirrors", "profiles", "activeProfiles")
    )
    for file in files:
        for mirror in file.findall("mirrors/mirror"):
            if _text(mirror, "blocked") == "true":
                mirrors.append(mirror)
            else:
                public(mirrors, mirror, "mirrorOf")
        # A profile's properties are left out, because they often hold tokens.
        for given in file.findall("profiles/profile"):
            profile = SubElement(profiles, "profile")
            profile.extend(e for e in given if e.tag in ("id", "activation"))
            for kind in ("repositories", "pluginRepositories"):
                repositories = SubElement(profile, kind)
                for repository in given.findall(f"{kind}/*"):
                    public(repositories, repository, "releases", "snapshots")
        active.extend(file.findall("activeProfiles/*"))
        _read_proxy(settings, file)

    switch = SubElement(root, "offline")
    switch.text = "true"
    settings.files[offline] = tostring(root, "unicode")
    root.remove(switch)
    proxies = SubElement(root, "proxies")
    gateway = {"host": "127.0.0.1", "port": settings.port}
    gateway |= dict(zip(("username", "password"), settings.login or (), strict=False))
    for scheme in ("https", "http"):
        _add(proxies, "proxy", id=scheme, protocol=scheme, **gateway)
    settings.files[online] = tostring(root, "unicode")


def _settings_files(settings: RegistrySettings) -> Iterator[Path]:
    """Yield the user's file, and then the installation's, which has the lower precedence."""
    yield settings.home / ".m2/settings.xml"
    for folder in settings.environment.get("PATH", "").split(":"):
        if (program := Path(folder, "mvn")).is_absolute() and program.exists():
            yield program.resolve().parent.parent / "conf/settings.xml"
            return


def _load(settings: RegistrySettings, path: Path) -> Element:
    def variable(match: re.Match[str]) -> str:
        return settings.environment.get(match[1], match[0])

    root = settings.parse(path, parse_xml)
    for element in root.iter():
        element.text = re.sub(r"\$\{env\.(\w+)\}", variable, element.text or "").strip()
    return root


def _login(server: Element) -> str | None:
    for header in server.findall("configuration/httpHeaders/*"):
        if _text(header, "name").lower() == "authorization":
            return _text(header, "value")
    user, password = _text(server, "username"), _text(server, "password")
    return basic(user, password) if password and not _ENCRYPTED.fullmatch(password) else None


def _read_proxy(settings: RegistrySettings, file: Element) -> None:
    for proxy in file.findall("proxies/proxy"):
        # The gateway cannot honour the exceptions, so it leaves such a proxy to HTTPS_PROXY.
        if _text(proxy, "active") != "false" and not _text(proxy, "nonProxyHosts"):
            user, password = (quote(_text(proxy, key), "") for key in ("username", "password"))
            address = f"{_text(proxy, 'host')}:{_text(proxy, 'port') or 8080}"
            for scheme in ("http", "https"):
                url = f"http://{user}:{password}@{address}" if user else f"http://{address}"
                settings.proxies.setdefault(scheme, url)


def _text(element: Element, key: str) -> str:
    return element.findtext(key) or ""


def _add(parent: Element, tag: str, **children: str) -> Element:
    element = SubElement(parent, tag)
    for key, text in children.items():
        SubElement(element, key).text = text
    return element
