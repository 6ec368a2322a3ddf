"""The spoiled variants that the gate's benchmark makes of a commit."""

import pytest

from benchmarks.gate import trees
from benchmarks.gate.variants import TEST_PATHS, make_variant, with_function, with_inline_tests
from tests.support import Repo


def crate(code, doctest, test):
    return (
        f"/// Adds.\n/// ```\n/// assert_eq!(add(1), {doctest});\n/// ```\n"
        f"pub fn add(a: u8) -> u8 {{\n    a + {code}\n}}\n\n"
        f"#[cfg(test)]\nmod tests {{\n    #[test]\n    fn adds() {{\n        {test}\n    }}\n}}\n"
    )


@pytest.fixture
def history(tmp_path):
    repo = Repo(tmp_path / "crate", {"src/lib.rs": crate(1, 2, "old"), "README.md": "Old\n"})
    repo.commit({"src/lib.rs": crate(2, 3, "new"), "tests/a b.rs": "new\n", "README.md": "New\n"})
    return repo


def files(repo, variant):
    tree = make_variant(repo.path, repo.head, variant, TEST_PATHS, None)
    return [trees.read(repo.path, tree, path) for path in ("src/lib.rs", "tests/a b.rs")]


def test_dropping_the_source_keeps_every_new_test(history):
    assert files(history, "no-source") == [crate(1, 3, "new"), "new\n"]


def test_dropping_the_tests_restores_inline_tests_and_doctests(history):
    assert files(history, "no-tests") == [crate(2, 2, "old"), None]


def test_an_untested_function_goes_before_the_test_module(history):
    source, _ = files(history, "untested")
    assert source.index("fn add") < source.index("fn untested_addition") < source.index("#[cfg")


def test_a_commit_with_no_breakage_has_no_broken_variant(history):
    assert make_variant(history.path, history.head, "broken", TEST_PATHS, None) is None


def test_a_new_python_doctest_is_dropped():
    new = 'def one():\n    """One.\n\n    >>> one()\n    1\n    """\n    return 1\n'
    assert with_inline_tests(new, "", ".py") == new.replace("    >>> one()\n    1\n", "")


def test_a_java_method_goes_inside_the_class_with_its_line_endings():
    result = with_function("class A {\r\n}\r\n", ".java")
    assert result.endswith("return value + 1;\r\n    }\r\n}\r\n")
