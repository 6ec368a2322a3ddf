"""Instrumented programs, built and run with the real toolchains."""

import os
import random
import shutil
import subprocess

import pytest

from patchmesh_workspace.source.analysis import analyze, corrupted
from patchmesh_workspace.source.markers import add_markers, marker_variables, reached
from tests.workspace.source import programs

STRICT = "-Wall -Wextra -Wunused-macros -Werror -pedantic"
# By file name: the program, how many functions it has, and the command that runs it.
CASES = {
    "main.py": (programs.PYTHON, 5, "python3 main.py"),
    "main.cjs": (programs.SCRIPT, 9, "node main.cjs"),
    "main.mjs": (programs.SCRIPT, 9, "node main.mjs"),
    "main.go": (programs.GO, 4, "go run main.go"),
    "main.rs": (programs.RUST, 4, "rustc main.rs && ./main"),
    "Main.java": (programs.JAVA, 7, "javac -Xlint:all -Werror Main.java && java Main"),
    "main.c": (programs.C, 3, f"gcc -std=c89 {STRICT} main.c && ./a.out"),
    "main.cpp": (programs.CPP, 8, f"g++ -std=c++17 {STRICT} main.cpp && ./a.out"),
}


def run(folder, command, files):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    variables = {**os.environ, **marker_variables(folder)}
    return subprocess.run(command, shell=True, cwd=folder, env=variables, capture_output=True)


def output(folder, command, files):
    result = run(folder, command, files)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def mark_all(name, content, first=10):
    lines = range(1, content.count(b"\n") + 2)
    return add_markers(name, content, analyze(name, content).functions, lines, first)


def expected(content, markers):
    lines = content.splitlines()
    return {
        m.number for m in markers if m.kind == "file" or b"never" not in lines[m.first_line - 1]
    }


@pytest.mark.parametrize("name", CASES)
def test_exactly_the_code_that_runs_is_recorded(tmp_path, name):
    program, functions, command = CASES[name]
    content = program.replace("\n", "\r\n").encode()
    if name != "Main.java" and not program.startswith("#!"):  # neither allows a byte order mark
        content = b"\xef\xbb\xbf" + content
    marked, markers = mark_all(name, content)

    assert output(tmp_path, command, {name: marked}) == output(tmp_path, command, {name: content})
    assert reached(tmp_path) == expected(content, markers)
    assert [marker.number for marker in markers] == list(range(10, 10 + len(markers)))
    assert sum(marker.kind == "function" for marker in markers) == functions
    assert {marker.kind for marker in markers} >= {"function", "statement"}
    assert len(reached(tmp_path)) < len(markers)


@pytest.mark.parametrize("name", ["main.py", "main.cjs", "main.c"])
def test_no_choice_of_markers_changes_the_output(tmp_path, name):
    program, _, command = CASES[name]
    content, chance = program.encode(), random.Random(0)
    original = output(tmp_path, command, {name: content})
    for attempt in range(5):
        functions = [f for f in analyze(name, content).functions if chance.random() < 0.5]
        lines = chance.sample(range(1, 35), 12)
        marked, markers = add_markers(name, content, functions, lines, attempt)
        folder = tmp_path / str(attempt)

        assert output(folder, command, {name: marked}) == original
        assert reached(folder) == expected(content, markers)
        assert [marker.function for marker in markers if marker.function] == functions


def test_a_compound_statement_is_marked_only_for_its_header():
    content = b"def f(a):\n    if (\n        a\n    ):\n        return 1\n"

    def marked(line):
        _, markers = add_markers("a.py", content, [], [line], 0)
        return [(m.first_line, m.last_line) for m in markers if m.kind == "statement"]

    assert [marked(1), marked(3), marked(5)] == [[], [(2, 4)], [(5, 5)]]


def test_a_header_with_an_inline_function_can_be_in_several_units(tmp_path):
    header, markers = mark_all("a.h", b"inline int one(void) { return 1; }\n")
    files = {
        "a.h": header,
        "a.c": b'#include "a.h"\nextern int one(void);\n',
        "main.c": b'#include "a.h"\nint main(void) { return one() - 1; }\n',
    }
    output(tmp_path, f"gcc -std=c99 {STRICT} a.c main.c && ./a.out", files)
    assert reached(tmp_path) == {marker.number for marker in markers} != set()


def test_constexpr_functions_still_compile_as_cpp11(tmp_path):
    marked, _ = mark_all("main.cpp", programs.CPP.encode())
    command = f"g++ -std=c++11 {STRICT} main.cpp && ./a.out"
    assert output(tmp_path, command, {"main.cpp": marked}) == b"72\n"


def test_a_replaced_file_system_does_not_hide_markers_in_node(tmp_path):
    marked, markers = mark_all("a.cjs", b"exports.one = () => 1\n")
    main = b"require('fs').symlinkSync = () => {}; require('./a.cjs').one(); process.exit()"
    output(tmp_path, "node main.cjs", {"a.cjs": marked, "main.cjs": main})
    assert reached(tmp_path) == {marker.number for marker in markers} == {10, 11}


@pytest.mark.parametrize("name", ["main.py", "main.cjs", "main.c"])
def test_a_marker_that_cannot_be_recorded_does_no_harm(tmp_path, name):
    program, _, command = CASES[name]
    marked, _ = mark_all(name, program.encode())
    [variable] = marker_variables(tmp_path)
    original = output(tmp_path, command, {name: program.encode()})
    elsewhere = f"env {variable}={tmp_path}/missing sh -c '{command}'"

    assert output(tmp_path, elsewhere, {name: marked}) == original
    assert reached(tmp_path) == reached(tmp_path / "missing") == set()


@pytest.mark.parametrize(
    ("name", "program", "command"),
    [
        *((name, program, command) for name, (program, _, command) in CASES.items()),
        ("a.sh", "#!/bin/sh\nexit 0\n", "sh a.sh"),
        ("a.PL", "exit 0;\n", "perl a.PL"),
    ],
    ids=[*CASES, "a.sh", "a.PL"],
)
def test_a_corrupted_file_fails(tmp_path, name, program, command):
    content = corrupted(name, program.encode())
    assert run(tmp_path, command, {name: content}).returncode != 0
    assert content.startswith(b"#!") == program.startswith("#!")


def test_a_corrupted_go_file_that_is_not_built_does_not_fail(tmp_path):
    files = {
        "go.mod": b"module example\n\ngo 1.18\n",
        "main.go": programs.GO.encode(),
        "other.go": corrupted("other.go", b"//go:build never\n\npackage main\n"),
    }
    assert output(tmp_path, "go run .", files) == b"4 1\n"


@pytest.mark.parametrize("option", ["-DWIDE", "-UWIDE"])
def test_conditionals_that_split_statements(tmp_path, option):
    content = b"""\
int size(int n) {
#ifdef WIDE
  if (n > 1) {
    n++;
  } else {
#endif
    n--;
#ifdef WIDE
  }
#endif
  if (n)
#ifdef WIDE
    n += 2;
#else
    n += 3;
#endif
  return n;
}
int main(void) { return size(1); }
"""
    marked, markers = mark_all("a.c", content)
    output(tmp_path, f"gcc {option} a.c && ./a.out", {"a.c": marked})
    entered = [m.function.name for m in markers if m.function and m.number in reached(tmp_path)]

    assert entered == ["size", "main"]
    assert analyze("a.c", content).code != analyze("a.c", content.replace(b"WIDE", b"W")).code


def test_javas_support_class_draws_no_warning_from_error_prone():
    """Error Prone is not installed here, so this checks for the annotation that it honours."""
    content = programs.JAVA.encode()
    marked, _ = add_markers("Main.java", content, analyze("Main.java", content).functions, (), 0)
    assert b'@java.lang.SuppressWarnings("all")\nfinal class Patchmesh0' in marked
