"""CMake projects: detection, CTest's results, and running a part of the suite."""

import pytest

from patchmesh_workspace.ecosystems.cmake import cmake
from patchmesh_workspace.ecosystems.runners import ctest
from patchmesh_workspace.ecosystems.runners.results import normalize_output
from patchmesh_workspace.environments.installs import InstallFailed
from tests.workspace.ecosystems.projects import checked_out, needs
from tests.workspace.ecosystems.test_ecosystems import commands

HEAD = "cmake_minimum_required(VERSION 3.19)\n"
TESTED = "project(x C)\nenable_testing()\n"
MAKEFILE = "test:\n\t./t\n"


@pytest.mark.parametrize(
    ("files", "program"),
    [
        ({"CMakeLists.txt": TESTED, "tools/test_release.py": ""}, "cmake"),
        ({"CMakeLists.txt": TESTED, "Makefile": MAKEFILE}, "cmake"),
        ({"CMakeLists.txt": "project(x)"}, "cmake"),
        ({"CMakeLists.txt": "# enable_testing()", "Makefile": MAKEFILE}, "make"),
        (
            {"CMakeLists.txt": TESTED, "pyproject.toml": "scikit-build", "test_a.py": ""},
            "python3",
        ),
        ({"CMakeLists.txt": TESTED, "package.json": '{"scripts": {"test": "cmake-js"}}'}, "npm"),
    ],
)
def test_cmake_is_used_unless_another_tool_drives_the_tests(files, program):
    assert [command.split()[0] for command in commands(files).test] == [program]


@pytest.mark.parametrize(
    ("lists", "options"),
    [
        ('option(X_BUILD_GPU_TESTS "")\noption(X_BUILD_TESTS "" OFF)', " -DX_BUILD_TESTS=ON"),
        ('OPTION (${PROJECT_NAME}_BuildTests "")', " -Dx_BuildTests=ON"),
        ("include(Options)\nif (X_ENABLE_TESTS)\nendif()", " -DX_ENABLE_TESTS=ON"),
        ('option(X_DISABLE_TESTS "")\noption(USE_LATEST "")\noption(X_FUZZ_TEST "")', ""),
    ],
)
def test_the_option_for_tests_is_turned_on(lists, options):
    (command,) = commands({"CMakeLists.txt": TESTED + lists}).test
    assert command.startswith(f"cmake -S . -B cmake-build{options} && ")


@pytest.mark.parametrize(
    ("added", "counts"),
    [
        (
            "# a remark\nadd_executable(t\n  t.c # its (only) file\n)\nADD_TEST(NAME t COMMAND t)",
            False,
        ),
        ('set(SOURCES a.c "${DIR}/b.cpp")\nlist(APPEND SOURCES c.h)', False),
        ('target_compile_definitions(x PRIVATE "A=(1)")', False),
        ("set(FMT_VERSION 11.0.2)", True),
        ("add_subdirectory(tools)", True),
        ("find_package(ZLIB REQUIRED)", True),
        ("add_test(t t)\nFetchContent_MakeAvailable(fmt)", True),
        ("#[[\n#]]", True),
    ],
)
def test_only_what_could_change_a_download_calls_for_a_new_setup(added, counts):
    part = cmake.ECOSYSTEM.dependency_parts["CMakeLists.txt"]
    assert (part(TESTED) != part(TESTED + added)) is counts


PRINTED = """\
    Start 1: math
1/4 Test #1: math .............................***Exception: SegFault  0.01 sec
2/4 Test #2: text .............................   Passed    0.00 sec
3/4 Test #3: Sum.One ..........................   Passed    0.00 sec
4/4 Test #4: off ..............................***Not Run (Disabled)   0.00 sec
67% tests passed, 1 tests failed out of 3
"""
LOG = b"""Start testing: Jan 02 14:43 UTC
1/4 Test: math
Command: "/repo/cmake-build/math"
[ RUN      ] Sum.Adds
[       OK ] Sum.Adds (0 ms)
[ RUN      ] All/Sum.Wraps/0
[  FAILED  ] All/Sum.Wraps/0, where GetParam() = 1 (0 ms)
[ RUN      ] Sum.Crashes
2/4 Test: text
Command: "/repo/cmake-build/text"
text.c:9:trims:PASS
text.c:12:folds:IGNORE: later
text.c:15:fails_on_purpose:FAIL: expected
3/4 Test: Sum.One
Command: "/repo/cmake-build/sum" "--gtest_filter=Sum.One"
[ RUN      ] Sum.One
[       OK ] Sum.One (0 ms)
"""


def test_the_cases_of_googletest_and_unity_are_named():
    results = ctest.read(normalize_output(PRINTED, b"", [LOG], "/repo"))
    assert {case.name: case.status for case in results.cases} == {
        "math::Sum.Adds": "passed",
        "math::All/Sum.Wraps/0": "failed",
        "math::Sum.Crashes": "failed",
        "text::trims": "passed",
        "text::folds": "skipped",
        "Sum.One": "passed",
        "off": "skipped",
    }
    assert results.stopped_early


@needs("cmake")
async def test_a_project_is_built_and_tested_in_whole_or_in_part(workspace, tmp_path):
    files = {
        "CMakeLists.txt": f"{HEAD}project(x C)\nadd_subdirectory(tests)\n",
        "tests/CMakeLists.txt": """enable_testing()
            add_executable(good good.c)
            add_executable(bad bad.c)
            add_test(NAME "x::good one" COMMAND good)
            add_test(bad bad)
            add_test(NAME absent COMMAND no-such-program)""",
        "tests/good.c": "int main(void) { return 0; }",
        "tests/bad.c": "int main(void) { return 1; }",
    }
    async with checked_out(workspace, tmp_path, files) as (checkout, run):
        assert (await run(files=["tests/good.c"])).tests == {"x::good one": "passed"}
        assert (await checkout.run("test -e cmake-build/tests/bad", 60)).exit_code == 1
        assert (await run(tests=["bad"])).tests == {"bad": "failed"}
        assert (await run(without=["bad", "absent"])).exit_code == 0
        unknown = await run(tests=["bad", "renamed"])
        assert unknown.tests == {"x::good one": "passed", "bad": "failed", "absent": "failed"}
        assert await checkout.changes.collect() == []

        await checkout.run_or_raise("echo 'this is not C' >>tests/good.c")
        broken = await run()
    assert broken.exit_code
    assert (broken.tests, broken.could_not_start, broken.missing_dependency) == (None, False, ())


@needs("cmake")
async def test_a_missing_package_fails_the_setup(workspace, tmp_path):
    lists = f"{HEAD}project(x NONE)\nenable_testing()\nfind_package(Absent REQUIRED)"
    with pytest.raises(InstallFailed, match=r"FindAbsent\.cmake"):
        async with checked_out(workspace, tmp_path, {"CMakeLists.txt": lists}):
            pass


@needs("cmake")
@pytest.mark.parametrize(
    "target", ["build_tests DEPENDS t", "check COMMAND ${CMAKE_CTEST_COMMAND} DEPENDS t", ""]
)
async def test_tests_that_the_default_target_leaves_out(workspace, tmp_path, target):
    files = {
        "CMakeLists.txt": f"{HEAD}{TESTED}add_subdirectory(tests EXCLUDE_FROM_ALL)",
        "tests/CMakeLists.txt": "add_executable(t t.c)\nadd_test(NAME t COMMAND t)\n"
        + (target and f"add_custom_target({target})"),
        "tests/t.c": "int main(void) { return 0; }",
    }
    async with checked_out(workspace, tmp_path, files) as (_, run):
        result = await run()
    expected = ({"t": "passed"}, ()) if target else ({"t": "failed"}, ("t",))
    assert (result.tests, result.missing_dependency) == expected, result.output


@needs("cmake")
async def test_what_configuring_writes_among_the_sources_needs_no_second_set_up(workspace, repo):
    lists = (
        f"{HEAD}project(x NONE)\nenable_testing()\nconfigure_file(a.in ${{CMAKE_SOURCE_DIR}}/a.h)"
    )
    repo.commit({"CMakeLists.txt": lists, "a.in": "old"})
    project = repo.project().with_installed_dependencies()
    async with workspace.checkout(project, repo.head) as checkout:
        assert checkout.rebuild_commands[-1] == "cmake -S . -B cmake-build"
