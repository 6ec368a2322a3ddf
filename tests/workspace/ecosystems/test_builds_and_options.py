"""What JavaScript, Go and Rust projects need before their tests, and the options of their CI."""

import json

import pytest

from patchmesh_workspace.ecosystems.go import ECOSYSTEM as GO
from patchmesh_workspace.git.tree import Tree
from tests.workspace.ecosystems.surveys import NODE, detect, under
from tests.workspace.ecosystems.test_declared import POSTGRES, workflow

CARGO = "cargo test --workspace --no-fail-fast"
WORKSPACES = "npm test --workspaces --if-present"


def package(**fields):
    return {"package.json": json.dumps(fields)}


BUILT = package(exports={".": "./dist/a.js"}, scripts={"build": "tsc", "test": "mocha"})
MEMBERS = under("packages/a", package(name="a", main="dist/a.js")) | under(
    "packages/b", package(name="b", dependencies={"a": "*"})
)
ROOT = package(workspaces=["packages/*"])
ACTION = {".github/actions/set-up/action.yml": "runs: {steps: [{run: npm run build}]}"}


@pytest.mark.parametrize(
    ("files", "test"),
    [
        (BUILT, "(npm run build || true) && npm test"),
        (BUILT | {"dist/a.js": ""}, "npm test"),
        (BUILT | workflow("npm test"), "npm test"),
        (
            BUILT | ACTION | workflow({"uses": "./.github/actions/set-up"}, "npm run test-cov"),
            "(npm run build || true) && npm test",
        ),
        (ROOT | MEMBERS, f"(npm run build --workspaces --if-present || true) && {WORKSPACES}"),
        (ROOT | MEMBERS | under("packages/b", package()) | {"yarn.lock": ""}, WORKSPACES),
        (
            package() | {"pnpm-workspace.yaml": ""} | workflow("pnpm -r build", "pnpm -r test"),
            "(pnpm -r build || true) && pnpm -r --no-bail test",
        ),
        (
            package(scripts={"test": "jest --watch", "test:ci": "jest"})
            | workflow("npm run test:ci"),
            "npm run test:ci",
        ),
        (package() | {"bun.lock": "", "a.test.ts": ""}, "bun test"),
        (BUILT | {"bun.lock": ""}, "(bun run build || true) && bun run test"),
        (NODE | {"bun.lockb": ""}, "bun run test"),
        (NODE | {"bun.lock": "", "package-lock.json": ""}, "npm test"),
    ],
)
def test_the_test_command_of_a_package(files, test):
    assert detect(files).commands.test == [test]


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (["cargo test --all --exclude bare", "cargo test --no-default-features"], "--exclude=bare"),
        (["cargo test --workspace --exclude a", "cargo test --workspace"], ""),
        (["cargo test", "cargo test --all-features"], "--all-features"),
        (["cargo test -F a", "cargo test --features 'a b'"], "--features=a,b"),
        (["cargo test --features unstable", "cargo test -p a -F b", "cargo test -F '$(a)'"], ""),
        (["sudo apt-get install -y libgtk-4-dev", "cargo test --all-features"], ""),
        ([{"uses": "dtolnay/rust-toolchain@nightly"}, "cargo test --all-features"], ""),
    ],
)
def test_cargo_gets_the_crates_and_features_of_ci(steps, options):
    found = detect({"Cargo.toml": "[features]\na = []"} | workflow(*steps))
    assert found.commands.test == [f"{CARGO} {options}".strip()]


def test_not_all_features_are_taken_if_one_needs_a_nightly_compiler():
    files = {"Cargo.toml": "[features]\nnightly = []"} | workflow("cargo test --all-features")
    assert detect(files).commands.test == [CARGO]


@pytest.mark.parametrize(
    ("steps", "test"),
    [
        (["go test -short -tags 'fts5 e2e' ./..."], "go test -short -tags=fts5 ./..."),
        (["go test -short -tags=purego ./...", "go test ./..."], "go test ./..."),
    ],
)
def test_go_gets_the_options_that_ci_always_gives(steps, test):
    assert detect({"go.mod": ""} | workflow(*steps)).commands.test == [test]


def test_a_web_interface_that_go_embeds_is_built_once_for_changes_to_go_files():
    web = package(scripts={"build": "vite build"})
    assert "npm run build" not in str(detect({"go.mod": ""} | under("ui", web)).commands.setup)
    files = {"go.mod": ""} | under("ui", web | {"embed.go": ""})
    assert detect(files).commands.setup[-1] == "cd ui && npm run build"
    tree = Tree.of_paths(files)
    assert GO.needs_no_build("main.go", tree, ["ui/build"])
    assert not GO.needs_no_build("ui/a.js", tree, ["ui/build"])
    assert not GO.needs_no_build("main.go", tree, ["ui/build", "bin"])


def test_roles_that_ci_creates_are_created_if_there_is_a_server():
    create = "psql -c 'CREATE ROLE a'"
    files = NODE | workflow(create, "npm test", services={"db": POSTGRES})
    assert detect(files).commands.test == [f"({create} || true) && npm test"]
    assert detect(files, built_in=lambda name: None).commands.test == ["npm test"]


def test_a_gitlab_pipeline_includes_files_of_the_repository():
    found = detect(
        NODE
        | {
            ".gitlab-ci.yml": "include: [{local: /ci/*.yml}, {remote: a}]\n"
            "unit: {variables: {MODE: own}}",
            "ci/a.yml": "include: [ci/a.yml, .gitlab/base.yml]\nunit: {extends: .base}",
            "ci/b.yml": "unit: {variables: {MODE: other, TZ: UTC}}",
            ".gitlab/base.yml": ".base: {script: npm test}",
        }
    )
    assert found.variables == {"MODE": "own", "TZ": "UTC"}
