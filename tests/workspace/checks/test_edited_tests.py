import pytest

from patchmesh_workspace.checks.edited_tests import edited_titles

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
