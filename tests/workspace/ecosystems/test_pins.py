"""A project's pinned toolchain version is chosen from those installed, or reported as missing."""

import shutil

import pytest

from patchmesh_workspace.ecosystems.projects.pins import find_pins
from patchmesh_workspace.ecosystems.projects.versions import choose_toolchains, satisfies
from tests.workspace.ecosystems.surveys import NODE, PYTHON, detect, under

WORKFLOW = ".github/workflows/tests.yml"


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return path


def install_python(prefix, minor):
    (prefix / "bin/python3").symlink_to(program(prefix / f"bin/python3.{minor}"))


def install_node(prefix, major):
    program(prefix / "bin/node")
    header = program(prefix / "include/node/node_version.h")
    header.write_text(f"#define NODE_MAJOR_VERSION {major}\n#define NODE_MINOR_VERSION 1\n")


def choose(files, home, path, **variables):
    found = detect(files)
    pins = find_pins(found.projects, found.files)
    return choose_toolchains(pins, {"PATH": str(path), **variables}, home)


@pytest.mark.parametrize(
    ("wanted", "fitting"),
    [
        (">=3.9, <3.12", [9, 11]),
        ("~=3.11", [11, 12]),
        ("~=3.11.0", [11]),
        ("==3.9.*", [9]),
        (">=3.9,!=3.11.*", [9, 12]),
        ("^3.11", [11, 12]),
        ("3.9.x || >= 3.12", [9, 12]),
        ("3.8 - 3.9", [8, 9]),
        ("*", [8, 9, 11, 12]),
    ],
)
def test_ranges(wanted, fitting):
    assert [minor for minor in (8, 9, 11, 12) if satisfies((3, minor, 4), wanted)] == fitting


@pytest.mark.parametrize(
    ("files", "version", "is_missing"),
    [
        ({"pyproject.toml": "[project]\nrequires-python = '>=3.8'"}, None, False),
        ({"pyproject.toml": "[project]\nrequires-python = '>=3.51'"}, "3.52.0", False),
        ({"setup.cfg": "[options]\npython_requires = >=3.53\n"}, "3.53.1", False),
        ({".python-version": "3.53.9\r\n"}, "3.53.1", False),
        ({".python-version": "3.99"}, "3.50.0", True),
        ({".python-version": "3.99", "setup.py": "python_requires='>=3.53'"}, "3.53.1", True),
        # With no pin, the versions that the project is run with.
        ({WORKFLOW: "python-version: ['3.52', '3.53']"}, "3.52.0", False),
        ({WORKFLOW: "python:\n  - '3.49'  # oldest\n  - 3.53\n"}, None, False),
        (
            {".gitlab-ci.yml": "image: python:3.53-slim", "runtime.txt": "python-3.52"},
            "3.53.1",
            False,
        ),
        ({"runtime.txt": "python-3.52.9"}, "3.52.0", False),
        ({"Dockerfile": "FROM python:3.52 AS base"}, "3.52.0", False),
        ({"Dockerfile": "FROM python:3.52", "setup.py": "python_requires='>=3.8'"}, None, False),
    ],
)
def test_pyenv(tmp_path, files, version, is_missing):
    for name in ("3.50.0", "3.52.0", "3.53.1"):
        install_python(tmp_path / ".pyenv/versions" / name, name.split(".")[1])
    (tmp_path / ".pyenv/version").write_text("3.50.0\n")
    choice = choose(PYTHON | files, tmp_path, program(tmp_path / ".pyenv/shims/python3").parent)
    assert choice.variables.get("PYENV_VERSION") == version
    notice = ".python-version asks for Python 3.99, which was not found on this machine"
    assert choice.notices == [f"{notice}, so {version} is used"] * is_missing


def test_a_python_of_uv_goes_first_unless_an_environment_is_activated(tmp_path):
    wanted = tmp_path / ".local/share/uv/python/cpython-3.52.1-linux"
    install_python(wanted, 52)
    install_python(tmp_path / "default", 50)
    files, path = PYTHON | {".python-version": "3.52"}, tmp_path / "default/bin"
    assert choose(files, tmp_path, path).variables == {"PATH": f"{wanted}/bin:{path}"}
    assert choose(files, tmp_path, path, VIRTUAL_ENV="/a").variables["PATH"] == str(path)


@pytest.mark.parametrize(
    ("files", "major"),
    [
        ({".nvmrc": "v18.20.4\n"}, 18),
        ({".nvmrc": "lts/*"}, 20),
        ({"package.json": '{"engines": {"node": ">=16"}}'}, 20),
        ({"package.json": '{"engines": {"node": "^22 || ^24"}}'}, 22),
    ],
)
def test_nvm(tmp_path, files, major):
    versions = tmp_path / ".nvm/versions/node"
    for each in (18, 20, 22):
        install_node(versions / f"v{each}", each)
    choice = choose(NODE | files, tmp_path, versions / "v20/bin")
    assert shutil.which("node", path=choice.variables["PATH"]) == f"{versions}/v{major}/bin/node"
    assert choice.notices == []


def test_a_subproject_follows_the_pin_of_the_root():
    found = detect(under("api", PYTHON) | {".python-version": "3.52"})
    (pin,) = find_pins(found.projects, found.files)
    assert (pin.version, pin.source) == ("3.52", ".python-version")


@pytest.mark.parametrize(
    ("files", "release"),
    [
        ({"pom.xml": "<maven.compiler.release>91</maven.compiler.release>"}, 92),
        (
            {"pom.xml": "<release>17</release><profiles><release>95</release></profiles>"},
            90,
        ),
        ({"build.gradle": "languageVersion = JavaLanguageVersion.of(95)"}, 95),
    ],
)
def test_jdk(tmp_path, files, release):
    jdks = tmp_path / ".sdkman/candidates/java"
    for each in (90, 92, 95):
        program(jdks / f"{each}/bin/java")
        (jdks / f"{each}/release").write_text(f'JAVA_VERSION="{each}.0.1"')
    choice = choose(files, tmp_path, jdks / "95/bin", JAVA_HOME=f"{jdks}/90")
    assert choice.variables["JAVA_HOME"] == f"{jdks}/{release}"


def test_go(tmp_path):
    for version in ("1.90.0", "1.92.3"):
        program(tmp_path / f"sdk/go{version}/bin/go")
        (tmp_path / f"sdk/go{version}/VERSION").write_text(f"go{version}\ntime 2030")
    path = tmp_path / "sdk/go1.90.0/bin"
    choice = choose({"go.mod": "module a\ngo 1.91\n"}, tmp_path, path, GOROOT=str(path.parent))
    assert choice == ({"PATH": f"{tmp_path}/sdk/go1.92.3/bin:{path}"}, [])
    assert "go.mod asks for Go >=1.93," in choose({"go.mod": "go 1.93"}, tmp_path, path).notices[0]


@pytest.mark.parametrize(
    ("channel", "chosen", "is_missing"),
    [
        ("1.80.1", "1.80.1-x86_64", False),
        ("", "stable-x86_64", False),
        ("1.80", "1.80.1-x86_64", False),
        ("1.8", "stable-x86_64", True),
    ],
)
def test_rustup(tmp_path, channel, chosen, is_missing):
    for name in ("1.80.1-x86_64", "stable-x86_64"):
        (tmp_path / ".rustup/toolchains" / name).mkdir(parents=True)
    pin = f'channel = "{channel}"' if channel else 'components = ["rust-src"]'
    files = {"Cargo.toml": "", "rust-toolchain.toml": f"[toolchain]\n{pin}\n"}
    choice = choose(files, tmp_path, "")
    assert (choice.variables.get("RUSTUP_TOOLCHAIN"), bool(choice.notices)) == (chosen, is_missing)
