"""PHP: Composer, with PHPUnit or Pest."""

import json
import re
from typing import Any

from patchmesh_workspace.ecosystems.project_files import ProjectFiles, sections_differ
from patchmesh_workspace.ecosystems.record import Commands, Ecosystem, PackageManager, RunnerFlag
from patchmesh_workspace.ecosystems.runners.results import lazy_parser
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import basic

# Before version 2.7, Composer cannot limit an update to what the manifest's changes need.
_LOCK = (
    "composer validate -q --no-check-all --no-check-publish"
    " || composer update --no-install --minimal-changes || composer update --no-install"
)


def _commands(files: ProjectFiles) -> Commands:
    tools = files.table("composer.json", "require-dev")
    if "pestphp/pest" in tools:
        test = ["vendor/bin/pest"]
    elif files.has("phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"):
        bridge = "symfony/phpunit-bridge" in tools and "phpunit/phpunit" not in tools
        test = [f"vendor/bin/{'simple-' if bridge else ''}phpunit"]
    elif "phpunit/phpunit" in tools and files.tree.has_folder("tests"):
        test = ["vendor/bin/phpunit tests"]
    else:
        test = ["composer test"] if files.value("composer.json", "scripts.test") else []
    return Commands(
        # The bridge downloads PHPUnit when it first runs.
        setup=["composer install --no-progress", *(f"{c} install" for c in test if "simple-" in c)],
        lock=[_LOCK] if files.has("composer.lock") else [],
        test=test,
        # A class map lists the classes of the commit that was installed.
        build=["composer dump-autoload --no-scripts"] if _has_class_map(files) else [],
        can_borrow=lambda folders, variables: False,
    )


def _has_class_map(files: ProjectFiles) -> bool:
    return bool(re.search(r'"(classmap|optimize-autoloader)', files.text("composer.json")))


def _is_composer(files: ProjectFiles) -> bool:
    """Some JavaScript libraries have a composer.json only to be listed as a package."""
    return files.has("composer.json") and any(path.endswith(".php") for path in files.tree.paths)


def _load(text: str) -> dict[str, Any]:
    return dict(json.loads(text or "{}"))


def _read_registries(settings: RegistrySettings) -> None:
    legacy = settings.home / ".composer"
    home = settings.path(
        "COMPOSER_HOME", legacy if legacy.is_dir() else settings.config_home / "composer"
    )
    config = settings.parse(home / "config.json", _load)
    options = config.get("config") or {}
    stored = settings.parse(home / "auth.json", _load)
    logins = {}
    for auth in (options, stored, _load(settings.environment.get("COMPOSER_AUTH", ""))):
        for host, login in (auth.get("http-basic") or {}).items():
            logins[host] = basic(login["username"], login["password"])
        logins |= {host: f"Bearer {token}" for host, token in (auth.get("bearer") or {}).items()}
    for host, login in logins.items():
        if not re.fullmatch(r"(api\.)?(github\.com|gitlab\.com|bitbucket\.org)", host):
            settings.register(f"https://{host}", login)
    given = config.get("repositories") or {}
    repositories: list[object] = []
    for name, entry in given.items() if isinstance(given, dict) else (("", e) for e in given):
        if entry is False or (entry and not any(entry.values())):
            repositories.append(entry or {name: False})
        elif entry.get("type") == "composer":
            host = entry["url"].partition("://")[2].partition("/")[0]
            # Downloads often lie outside the repository's path, and the login is for the host.
            if host in logins:
                settings.register(entry["url"].partition(host)[0] + host, logins[host])
            if url := settings.register(entry["url"]):
                kept = {key: entry[key] for key in ("canonical", "only", "exclude") if key in entry}
                repositories.append({"type": "composer", "url": url, **kept})
                if name in ("packagist", "packagist.org"):
                    repositories.append({"packagist.org": False})
    secure = {"secure-http": options.get("secure-http", True)}
    settings.files["composer/config.json"] = json.dumps(
        {"repositories": repositories, "config": secure}
    )
    settings.variables["COMPOSER_HOME"] = str(settings.folder_inside / "composer")
    settings.variables["COMPOSER_CACHE_DIR"] = "/dev/null"
    settings.ca_variables.append("COMPOSER_CAFILE")


def _scripts_differ(old: bytes | None, new: bytes | None) -> bool:
    return sections_differ(old, new, lambda content: json.loads(content or b"{}").get("scripts"))


ECOSYSTEM = Ecosystem(
    package_managers=[PackageManager("composer", _is_composer, _commands)],
    detection_files=["composer.json"],
    manifests=r"composer\.json",
    lock_files=["composer.lock"],
    dependency_keys={
        "composer.json": [
            *("require", "require-dev", "repositories", "replace", "provide", "conflict"),
            *("autoload", "autoload-dev", "config", "extra", "minimum-stability", "prefer-stable"),
        ]
    },
    programs=["php", "composer"],
    installation_markers=["lib/php"],
    interpreters=["php"],
    caches=r"\.phpunit(\.result)?\.cache",
    build_output=r"composer\.lock",
    variables={"COMPOSER_NO_INTERACTION": "1"},
    offline_variables={"COMPOSER_DISABLE_NETWORK": "1"},
    registry_readers={"Composer": _read_registries},
    test_files=r"[^/]*Test\.php | [^/]*\.phpt",
    test_settings=r"phpunit(\.dist)?\.xml(\.dist)?",
    test_sections={"composer.json": _scripts_differ},
    script_files=["composer.json"],
    script_runners="php",
    runner_flags=[
        RunnerFlag(
            r"(?:php )?(?:[\w./-]*/)?(?:(?:simple-)?phpunit|pest)",
            '--log-junit "$PATCHMESH_REPORTS/phpunit.xml"',
            unless=" --log-junit",
        )
    ],
    parsers=[lazy_parser("junit")],
    runner_names="phpunit",
    cannot_start=r"^PHPUnit requires the|^This version of PHPUnit (requires|is supported on)",
    missing_dependency=r"Failed opening required '\S*vendor/autoload\.php|could not find driver",
    not_installed=r"vendor/(bin/\S++|autoload\.php).{0,40} No such file",
    stopped_early=r"^(PHP )?Fatal error: ",
)
