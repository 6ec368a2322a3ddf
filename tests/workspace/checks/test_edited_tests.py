import pytest

from patchmesh_workspace.checks.edited_tests import edited_titles
from patchmesh_workspace.checks.splitting import edited_or_shadowed, split_tests

STYLES = {
    "python": "def {}():\n    assert f() == 1\n\n",
    "rust": "#[test]\nfn {}() {{\n    assert_eq!(f(), 1);\n}}\n\n",
    "go": "func {}(t *testing.T) {{\n\tsame(t, f(), 1)\n}}\n\n",
    "java": "@Test\nvoid {}() {{\n    assertEquals(1, f());\n}}\n\n",
    "jest": "it('{}', () => {{\n  expect(f()).toBe(1);\n}});\n\n",
    "googletest": "TEST(Suite, {}) {{\n  EXPECT_EQ(f(), 1);\n}}\n\n",
}


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_only_an_edit_inside_a_test_names_it(style):
    a, b, c = (style.format(name).encode() for name in ("first", "second", "third"))
    assert edited_titles(a + b + c, a + b.replace(b"1", b"2") + c) == {"second"}
    assert edited_titles(b"import old\n" + a + b, b"import new\n" + a + b) == set()
    assert edited_titles(a + b + c, a + c) == edited_titles(a + c, a + b + c) == set()


def affected(old, new):
    return edited_or_shadowed(split_tests(old.encode()), split_tests(new.encode()))


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_adding_a_test_affects_no_other_and_any_other_line_affects_all(style):
    a, b, c = (style.format(name) for name in ("test_a", "test_b", "test_c"))
    assert affected(a + b, a + c + b) == affected(a + b, a + b + c) == set()
    assert affected(a + b, a + b.replace("1", "2")) == affected(a + b, a + b + b) == {"test_b"}
    assert affected(a + b, f"{a}f = one\n{b}") is None
    assert affected(a + b.replace("f()", "test_a()"), b.replace("f()", "test_a()")) is None


@pytest.mark.parametrize(
    "added",
    [
        "@pytest.fixture(\n    autouse=True,\n)\ndef test_setup():\n    patch()\n",
        "def setup_module():\n    patch()\n",
        "func TestMain(m *testing.M) {\n}\n",
        "beforeEach(() => {\n  test('x');\n});\n",
        "patch(); it('x', () => {});\n",
    ],
)
def test_new_set_up_code_is_not_taken_for_a_test(added):
    old = "def test_a():\n    assert f()\n"
    assert affected(old, old + added) is None


def test_white_space_in_an_expected_text_counts():
    test = 'def test_a():\n    assert f() == """a\n\nb"""\n'
    assert affected(test, test.replace("a\n\n", "a\n")) == {"test_a"}
    assert affected(test, test.replace("a\n\n", "a \n\n")) == {"test_a"}
    shared = 'TEXT = """a\n\nb"""\n'
    assert affected(shared + test, shared.replace("\n\n", "\n") + test) is None


def test_a_lone_quote_does_not_hide_the_tests_after_it():
    tests = 'def test_a():\n    assert f("`")\ndef test_b():\n    assert f() == 1\n'
    assert affected(tests, tests.replace("1", "2")) is None


@pytest.mark.parametrize(
    ("imports", "expected"),
    [
        ('\t"fmt"\n\t"testing"\n\n\tyaml "example.com/yaml"\n', set()),
        ('\t_ "example.com/fake"\n\t"fmt"\n\t"testing"\n', None),
        ('\tfmt "example.com/fake"\n\t"testing"\n', None),
    ],
)
def test_a_new_go_import_affects_no_test_unless_it_replaces_one_or_has_no_name(imports, expected):
    old = 'package shop\n\nimport (\n\t"fmt"\n\t"testing"\n)\n\n' + STYLES["go"].format("TestA")
    assert affected(old, old.replace('\t"fmt"\n\t"testing"\n', imports)) == expected
