"""Bundler, Composer and conda: detection, setup from a private registry, and results per test."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import zipfile

import pytest

from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.running import run_checks
from tests.workspace.ecosystems.projects import checked_out, needs, private_registry
from tests.workspace.ecosystems.test_ecosystems import commands
from tests.workspace.sandbox.test_network import PASSWORD

RAKEFILE = 'require "rake/testtask"\nRake::TestTask.new\n'
ENVIRONMENT = "name: x\nchannels: [conda-forge]\ndependencies: [python=3.11, pytest, six]\n"


@pytest.mark.parametrize(
    ("files", "test"),
    [
        ({"Gemfile": "", "Rakefile": RAKEFILE}, ["bundle exec rake test"]),
        ({"Gemfile": "", "spec/a_spec.rb": ""}, ["bundle exec rspec"]),
        ({"Gemfile": "", "bin/rails": "", "test/a_test.rb": ""}, ["bundle exec rails test"]),
        ({"Gemfile": "gem 'jekyll'"}, []),
        ({"composer.json": "{}", "phpunit.xml.dist": "", "a.php": ""}, ["vendor/bin/phpunit"]),
        ({"composer.json": '{"scripts": {"test": "x"}}', "a.php": ""}, ["composer test"]),
        ({"composer.json": '{"scripts": {"test": "x"}}', "a.js": ""}, []),
    ],
)
def test_the_test_command_is_detected(files, test):
    assert commands(files).test == test


@pytest.mark.parametrize(
    ("files", "uses_conda"),
    [
        ({}, True),
        ({"setup.py": "setup(name='x')"}, True),
        ({"setup.py": "setup(install_requires=['six'])"}, False),
        ({"requirements.txt": "six"}, False),
    ],
)
def test_conda_is_used_if_nothing_else_lists_the_dependencies(files, uses_conda):
    found = commands({"environment.yml": ENVIRONMENT, "test_a.py": "", **files})
    setup = "\n".join(found.setup)
    assert ("environment.yml" in setup, "-m venv .venv" in setup) == (uses_conda, not uses_conda)
    assert len(found.test) == 1


RUBY_TESTS = {
    "minitest": """require "minitest/autorun"
        class Pot < Minitest::Test
          def test_fills; assert true; end
          def test_boils; flunk "cold"; end
          def test_pours; skip; end
        end""",
    "test-unit": """require "test/unit"
        class Pot < Test::Unit::TestCase
          def test_fills; assert true; end
          def test_boils; flunk "cold"; end
          def test_pours; omit; end
        end""",
    "rspec": """RSpec.describe "Pot" do
          it("fills") {}
          it("boils") { raise "cold" }
          xit("pours") {}
        end""",
}


@needs("bundle")
@pytest.mark.parametrize("runner", RUBY_TESTS)
async def test_ruby_tests_are_named_with_the_gems_of_the_machine(workspace, repo, runner):
    if subprocess.run(["gem", "list", "-ie", runner], capture_output=True).returncode:
        pytest.skip(f"{runner} is not installed")
    files = {"Gemfile": f"gem 'rake'\ngem '{runner}'"}
    if runner == "rspec":
        files["spec/pot_spec.rb"], prefix = RUBY_TESTS[runner], "spec/pot_spec.rb::Pot "
    else:
        files |= {"test/test_pot.rb": RUBY_TESTS[runner], "Rakefile": RAKEFILE}
        prefix = "Pot::test_"
    repo.commit(files)
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        (run,) = await run_checks(checkout, [*map(Check, commands(files).test)], 60)
        assert await checkout.changes.collect() == []
    expected = {"fills": "passed", "boils": "failed", "pours": "skipped"}
    assert run.tests == {prefix + name: status for name, status in expected.items()}, run.output
    assert (run.exit_code, run.stopped_early) == (1, False)


@pytest.mark.slow
@pytest.mark.timeout(600)
@needs("bundle")
async def test_bundler_installs_from_a_private_mirror(workspace, tmp_path):
    (tmp_path / "leaf.rb").write_text("LEAF = 'sencha'")
    specification = "s.name = 'leaf'; s.version = '1'; s.summary = s.author = 'x'"
    (tmp_path / "leaf.gemspec").write_text(
        f"Gem::Specification.new {{ |s| {specification}; "
        "s.files = ['leaf.rb']; s.require_paths = ['.'] }"
    )
    subprocess.run(["gem", "build", "leaf.gemspec"], cwd=tmp_path, check=True, capture_output=True)
    gem = (tmp_path / "leaf-1.gem").read_bytes()
    info = f"---\n1 |checksum:{hashlib.sha256(gem).hexdigest()}\n".encode()
    files = {"Gemfile": "source 'https://gems.example.com'\ngem 'leaf'", "Rakefile": RAKEFILE}
    with private_registry(tmp_path) as registry:
        registry.pages["/versions"] = f"---\nleaf 1 {hashlib.md5(info).hexdigest()}\n".encode()
        registry.pages |= {"/info/leaf": info, "/gems/leaf-1.gem": gem}
        user = {"BUNDLE_MIRROR__ALL": f"https://ada:{PASSWORD}@{registry.place}", **registry.user}
        async with checked_out(workspace, tmp_path, files, user) as (checkout, _):
            done = await checkout.run("bundle exec ruby -e 'require \"leaf\"; puts LEAF'", 60)
            assert done.text.strip() == "sencha"
            assert (await checkout.run(f"grep -rq {PASSWORD} .", 60)).exit_code == 1


PHP_TEST = """<?php
require_once "vendor/autoload.php";
class PotTest extends PHPUnit\\Framework\\TestCase {
    function testFills() { $this->assertSame("sencha", leaf()); }
    function testBoils() { $this->fail("cold"); }
    function testPours() { $this->markTestSkipped(); }
}"""


@needs("composer")
@needs("phpunit")
async def test_composer_installs_from_a_private_repository(workspace, tmp_path):
    # The package's `phpunit` starts the machine's, which stands in for the one on Packagist.
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as package:
        package.writestr("leaf.php", "<?php function leaf() { return 'sencha'; }")
        package.writestr("phpunit", f'#!/bin/sh\nexec {shutil.which("phpunit")} "$@"\n')
    manifest = {"require-dev": {"phpunit/phpunit": "1.0.0"}}
    files = {"composer.json": json.dumps(manifest), "tests/PotTest.php": PHP_TEST}
    with private_registry(tmp_path) as registry:
        release = {"name": "phpunit/phpunit", "version": "1.0.0", "bin": ["phpunit"]}
        release["dist"] = {"type": "zip", "url": f"{registry.url}/files/a.zip"}
        release["autoload"] = {"files": ["leaf.php"]}
        index = {"packages": {"phpunit/phpunit": {"1.0.0": release}}}
        registry.pages["/team/packages.json"] = json.dumps(index).encode()
        registry.pages["/files/a.zip"] = archive.getvalue()
        mirror = {"packagist.org": {"type": "composer", "url": f"{registry.url}/team"}}
        (tmp_path / ".composer").mkdir()
        (tmp_path / ".composer/config.json").write_text(json.dumps({"repositories": mirror}))
        login = {"http-basic": {registry.place: {"username": "ada", "password": PASSWORD}}}
        user = {"COMPOSER_AUTH": json.dumps(login), **registry.user}
        async with checked_out(workspace, tmp_path, files, user) as (checkout, run):
            result = await run()
            assert await checkout.changes.collect() == []
    expected = {"testFills": "passed", "testBoils": "failed", "testPours": "skipped"}
    assert result.tests == {f"PotTest::{k}": v for k, v in expected.items()}, result.output


@pytest.mark.slow
@pytest.mark.timeout(600)
@needs("micromamba")
async def test_a_conda_environment_is_created_and_used(workspace, tmp_path):
    test = "import six\ndef test_a():\n    assert '/.venv/' in six.__file__\n"
    files = {"environment.yml": ENVIRONMENT, "test_a.py": test}
    async with checked_out(workspace, tmp_path, files, dict(os.environ), "project") as (_, run):
        result = await run()
    assert result.tests == {"test_a.py::test_a": "passed"}, result.output
