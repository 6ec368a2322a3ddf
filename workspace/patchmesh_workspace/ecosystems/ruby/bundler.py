"""Ruby: Bundler, with RSpec, Minitest and test-unit, run directly or through Rake."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.record import CheckSandbox, Commands, Ecosystem, PackageManager
from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
    TestStatus,
    append_options,
)
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import basic

_LOAD_TESTS = """'Dir["test/**/{test_*,*_test}.rb"].sort.each { |file| require "./#{file}" }'"""


def _test_commands(files: ProjectFiles) -> list[str]:
    specs = any(path.endswith("_spec.rb") for path in files.tree.under("spec"))
    tests = any(re.search(r"/(test_[^/]*|[^/]*_test)\.rb$", p) for p in files.tree.under("test"))
    if re.search(r"TestTask|\btask[ (]+:?[\"']?test\b", files.text("Rakefile")):
        named = re.search(r"TestTask\.\w+[ (]+[:\"'](\w+)", files.text("Rakefile"))
        others = [f"bundle exec rake {named[1] if named and not tests else 'test'}"]
        specs = specs and files.has(".rspec")  # Minitest has specs too
    elif tests and files.has("bin/rails"):
        others = ["bundle exec rails test"]
    else:
        others = [f"bundle exec ruby -Ilib -Itest -e {_LOAD_TESTS}"] if tests else []
    return [*(["bundle exec rspec"] if specs else []), *others]


def _is_bundler(files: ProjectFiles) -> bool:
    """Many projects have a Gemfile only for their website or their releases."""
    has_code = files.has("config.ru") or any(p.endswith(".gemspec") for p in files.tree.paths)
    return files.has("Gemfile") and (has_code or bool(_test_commands(files)))


def _commands(files: ProjectFiles) -> Commands:
    rubocop = files.has(".rubocop.yml") and "rubocop" in files.text("Gemfile")
    return Commands(
        setup=["bundle install"],
        lock=["bundle lock"] if files.has("Gemfile.lock") else [],
        test=_test_commands(files),
        lint=["bundle exec rubocop"] if rubocop else [],
    )


def _gem_folders(variables: Mapping[str, str], home: Path) -> list[Path]:
    given = [variables.get("GEM_HOME", ""), *variables.get("GEM_PATH", "").split(":")]
    # Not all of ~/.gem, which also holds the key for publishing.
    usual = [home / ".gem/ruby", home / ".local/share/gem/ruby", Path("/var/lib/gems")]
    return [*usual, *(Path(folder) for folder in given if folder.startswith("/"))]


# Registry settings

# Bundler keeps its settings for single gems, and the logins for git hosts, beside those of sources.
_NOT_A_SOURCE = re.compile(r"(build|local|gem|mirror)\..*|(github|gitlab)\.com|bitbucket\.org")


def _load_yaml(text: str) -> dict[str, str]:
    if not text:
        return {}
    import yaml

    return {name: str(value) for name, value in (yaml.safe_load(text) or {}).items()}


def _read_registries(settings: RegistrySettings) -> None:
    settings.ca_variables.append("BUNDLE_SSL_CA_CERT")
    home = settings.path("BUNDLE_USER_HOME", settings.home / ".bundle")
    values = settings.parse(settings.path("BUNDLE_USER_CONFIG", home / "config"), _load_yaml)
    mirrors = {}
    for name, value in (values | settings.environment).items():
        if not name.startswith("BUNDLE_"):
            continue
        key = name.removeprefix("BUNDLE_").replace("___", "-").replace("__", ".").lower()
        if key.startswith("mirror."):
            mirrors[name] = settings.register(value)
        elif "." in key and not _NOT_A_SOURCE.fullmatch(key):
            user, _, password = map(unquote, value.partition(":"))
            settings.register(key if "://" in key else f"https://{key}", basic(user, password))
    rows = [f"{name}: {json.dumps(url)}\n" for name, url in mirrors.items() if url]
    settings.files["bundler.yml"] = "".join(["---\n", *rows])
    settings.variables["BUNDLE_USER_CONFIG"] = str(settings.folder_inside / "bundler.yml")


# Tests

_HEADING = b"patchmesh ruby results\n"
_STATUS: dict[str, TestStatus] = {"passed": "passed", "skipped": "skipped"}
_ADDRESS = re.compile(r"0x[0-9a-f]{8,}")  # RSpec names some examples after the objects they match


async def _request_results(sandbox: CheckSandbox) -> str:
    """Preload report.rb into every Ruby process."""
    if not any(path.endswith(".rb") for path in sandbox.tree.paths):
        return ""
    script = await sandbox.keep_output(
        "report.rb", Path(__file__).with_name("report.rb").read_bytes()
    )
    # RUBYOPT has no quoting.
    return "" if re.search(r"\s", str(script)) else append_options("RUBYOPT", f"-r{script}")


def _parse_results(output: RunnerOutput) -> RunnerResults | None:
    """Parse the files of report.rb, in which a line has a status, a name and a failure's reason."""
    if not (reports := [report for report in output.reports if report.startswith(_HEADING)]):
        return None
    results = RunnerResults()
    for report in reports:
        _, *lines = report.decode(errors="replace").split("\n")
        results.stopped_early |= "finished" not in lines
        for status, name, *reason in (line.split("\t") for line in lines if "\t" in line):
            name = _ADDRESS.sub("0x", name)
            results.cases.append(Case(name, _STATUS.get(status, "failed"), reason))
    return results


_GEM_MISSING = r"Bundler::G(em|it)NotFound|Could not find (gem ')?\S++.{0,200} (locally|sources)"

ECOSYSTEM = Ecosystem(
    package_managers=[PackageManager("bundler", _is_bundler, _commands)],
    detection_files=["Gemfile", "Rakefile"],
    manifests=r"Gemfile | [^/]*\.gemspec",
    lock_files=["Gemfile.lock"],
    programs=["ruby", "bundle"],
    toolchain_folders=_gem_folders,
    installation_markers=["lib/ruby"],
    interpreters=["ruby"],
    version_variables=["RBENV_VERSION"],
    credential_files=["./credentials", "etc/gemrc"],
    borrowed_files=r"Gemfile\.lock",
    build_output=r"Gemfile\.lock | \.bundle | \.rspec_status",
    tool_folders={"BUNDLE_PATH": "bundle"},
    registry_readers={"Bundler": _read_registries},
    test_files=r"test_[^/]*\.rb | [^/]*_(test|spec)\.rb",
    test_settings=r"\.rspec | \.rubocop(_todo)?\.yml | \.simplecov | Rakefile",
    request_results=_request_results,
    parsers=[_parse_results],
    runner_names="rspec",
    cannot_start=r"^bundler: command not found|^Don't know how to build task|Your Ruby version is",
    missing_dependency=_GEM_MISSING,
    not_installed=rf"{_GEM_MISSING}|Run `bundle install`|^bundler: command not found",
    stopped_early=r"errors? occurred outside of examples",
    low_coverage="is below the expected minimum coverage",
)
