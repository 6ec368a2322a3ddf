"""Pinned source packages from five registries, with no settings and no environment role."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks.releases import fetch_sdist, unpack
from patchmesh_domain.task.evidence import Baseline
from patchmesh_domain.task.project import Project
from tests.agents.evidence.stories import outcome
from tests.support import Call, Repo, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def output(command, folder):
    return subprocess.run(command.split(), cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def from_npm(release, target):
    name = output(f"npm pack --silent {release}", target.parent).decode().strip()
    unpack(target.parent / name, target)


def from_go(release, target):
    about = json.loads(output(f"go mod download -json {release}", target.parent))
    shutil.copytree(about["Dir"], target)
    output("chmod -R u+w .", target)


def from_cargo(release, target):
    name, version = release.split("@")
    user = target.parent / "user"
    output("cargo new -q --lib --vcs none user", target.parent)
    output(f"cargo add -q {name}@={version}", user)
    output("cargo vendor -q", user)
    (user / "vendor" / name).rename(target)


def from_maven(release, target):
    """Put a project together from its POM and its archives of sources and of test sources."""
    copy = "mvn -B -q org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
    for kind in ("pom", "jar:sources", "jar:test-sources"):
        output(f"{copy} -Dartifact={release}:{kind} -DoutputDirectory=.", target.parent)
    stem = "-".join(release.split(":")[1:])
    for part, suffix in (("main", "sources"), ("test", "test-sources")):
        with zipfile.ZipFile(target.parent / f"{stem}-{suffix}.jar") as archive:
            for name in archive.namelist():
                if not name.startswith("META-INF/"):
                    folder = "java" if name.endswith(".java") else "resources"
                    archive.extract(name, target / "src" / part / folder)
    (target.parent / f"{stem}.pom").rename(target / "pom.xml")


class Package(NamedTuple):
    """A release, and two edits to one of its files, each as the old and the new text."""

    program: str
    fetch: Callable[[str, Path], None]
    source: str
    wrong: tuple[str, str]
    broken_test: str
    right: tuple[str, str]
    new_test: tuple[str, str]  # the path and content of a file that fails without the right edit


PACKAGES = {
    "humanize==4.12.3": Package(
        "python3",
        fetch_sdist,
        "src/humanize/number.py",
        ("in (11, 12, 13):", "in (12, 13):"),
        "test_ordinal",
        ("t[value % 10]", "t[abs(value) % 10]"),
        (
            "tests/test_negative.py",
            '"""Signs."""\n\nfrom __future__ import annotations\n\nimport humanize\n\n\n'
            'def test_negative() -> None:\n    assert humanize.ordinal(-1) == "-1st"\n',
        ),
    ),
    "deep-is@0.1.4": Package(
        "npm",
        from_npm,
        "index.js",
        ("return isNumberNaN(expected);", "return false;"),
        "NaN",
        (
            "return actual.getTime() === expected.getTime();",
            "return Object.is(+actual, +expected);",
        ),
        (
            "test/dates.js",
            "require('tape')('invalid dates', function (t) {\n"
            "    t.ok(require('../')(new Date(NaN), new Date(NaN)));\n    t.end();\n});\n",
        ),
    ),
    "github.com/mattn/go-runewidth@v0.0.16": Package(
        "go",
        from_go,
        "runewidth.go",
        ("return string(b) + s", "return s + string(b)"),
        "TestFillLeft",
        ("return string(b) + s", 'return string(b) + strings.ReplaceAll(s, "\\x00", "")'),
        (
            "fill_test.go",
            'package runewidth\n\nimport "testing"\n\nfunc TestFillDropsNul(t *testing.T) {\n'
            '\tif FillLeft("\\x00a", 2) != " a" {\n\t\tt.Fail()\n\t}\n}\n',
        ),
    ),
    "heck@0.5.0": Package(
        "cargo",
        from_cargo,
        "src/kebab.rs",
        ('write!(f, "-")', 'write!(f, "_")'),
        "src/kebab.rs::kebab::ToKebabCase",
        ("AsKebabCase(self).to_string()", 'AsKebabCase(self.replace("\'", "")).to_string()'),
        (
            "tests/apostrophes.rs",
            "use heck::ToKebabCase;\n\n#[test]\nfn dropped() {\n"
            '    assert_eq!("Ada\'s Book".to_kebab_case(), "adas-book");\n}\n',
        ),
    ),
    "commons-cli:commons-cli:1.6.0": Package(
        "mvn",
        from_maven,
        "src/main/java/org/apache/commons/cli/Util.java",
        ("return str.substring(2);", "return str.substring(1);"),
        "testStripLeadingHyphens",
        ("return str.substring(2);", "return str.substring(2).trim();"),
        (
            "src/test/java/org/apache/commons/cli/SpacesTest.java",
            # The project's build rejects a file with no licence.
            "// http://www.apache.org/licenses/LICENSE-2.0\n"
            "package org.apache.commons.cli;\n\npublic class SpacesTest {\n"
            "    @org.junit.Test\n    public void testTrimmed() {\n"
            '        org.junit.Assert.assertEquals("a", Util.stripLeadingHyphens("--a "));\n'
            "    }\n}\n",
        ),
    ),
}


@pytest.fixture(autouse=True)
def users_own_path(home, monkeypatch):
    """Otherwise a project would borrow patchmesh's own pytest."""
    ours = str(Path(sys.executable).parent)
    monkeypatch.setenv("PATH", ":".join(p for p in os.environ["PATH"].split(":") if p != ours))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


def installs(home):
    return {path: path.stat().st_mtime_ns for path in home.glob("work/repos/*/installs/*/seal")}


@pytest.mark.parametrize("release", PACKAGES)
async def test_a_wrong_patch_is_refused_and_a_right_one_passes(team, tmp_path, release):
    package = PACKAGES[release]
    if not shutil.which(package.program):
        pytest.skip(f"{package.program} is not installed")
    await asyncio.to_thread(package.fetch, release, tmp_path / "package")
    team.repo = Repo(tmp_path / "package", {})
    # A URL, so that nothing that this machine happens to have is borrowed in place of an install.
    options = {"check": None, "repo": team.repo.path.as_uri()}

    def edit(old, new):
        return Call("Edit", file_path=package.source, old_string=old, new_string=new)

    objection = await outcome(team, edit(*package.wrong), **options)
    assert package.broken_test in str(objection)
    assert isinstance(objection, str)
    first = await team.task.state()
    assert "try-environment" in first.steps
    tests = first.latest(Project).checks
    red = first.latest(Baseline).red
    assert not [check for check in tests if check.kind == "test" and check.command in red]
    installed = installs(team.home)
    assert len(installed) == 1

    report = await outcome(team, edit(*package.right), write(*package.new_test), **options)
    assert not isinstance(report, str), report
    assert report.status == "passed", report.detail
    assert sorted(team.repo.changed(report.branch)) == sorted([package.source, package.new_test[0]])
    assert not [step.id for step in report.steps if "environment" in step.id]
    assert (team.requests(role="environment"), installs(team.home)) == ([], installed)
