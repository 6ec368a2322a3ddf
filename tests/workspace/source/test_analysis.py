"""Which functions a file has, and which edits change its fingerprints."""

import doctest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmesh_workspace.source.analysis import analyze, is_source, with_inline_tests
from patchmesh_workspace.source.markers import add_markers
from tests.workspace.source import programs


def parsed(path, source):
    return analyze(path, source.encode())


def fingerprints(path, source):
    return [function.fingerprint for function in parsed(path, source).functions]


def test_programming_languages_are_source():
    assert all(map(is_source, ["a.py", "a/b.TSX", "a.rb", "a.Sh", "a.vue", "a.d.ts", "a.pyx"]))
    assert not any(map(is_source, ["a.css", "a.sql", "a.yml", "Makefile", "build.gradle.kts"]))
    assert parsed("a.rb", "def f; end") is None
    assert [parsed(f"a.{end}", "").is_compiled for end in ("py", "js", "pyi", "ts")] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("path", "source", "names"),
    [
        ("a.py", "class A:\n def f(s):\n  def g(): return 1\n  return lambda: 2", "A.f A.f.g"),
        ("a.py", "def f(): ...\ndef g():\n 'Doc.'\n raise NotImplementedError", ""),
        ("a.js", "app.get('/', () => { list.map(x => x) })", "<anonymous>"),
        ("a.js", "A.prototype.f = function () { const g = () => 1 }", "A.f A.f.g"),
        ("a.js", "(function (make) {})(function () { on(() => 1) })", "<anonymous> " * 3),
        ("a.jsx", "const tools = { f() {}, g: () => <a/> }", "tools.f tools.g"),
        (
            "a.ts",
            "abstract class A { abstract f(): void; g(): void; g() {} h = () => 1 }",
            "A.g A.h",
        ),
        ("a.go", "package a\n//go:nosplit\nfunc f() {}\nfunc g()\nfunc (a *A[T]) h() {}", "A.h"),
        ("a.rs", "const fn f() {} impl<T> A<T> { fn g() {} } #[test] fn h() {}", "A.g"),
        ("A.java", "record A(int a) { A {} interface B { void f(); } }", "A.A"),
        ("a.cpp", "consteval int f() { return 1; } int *A::g() {} class API B { int b; };", "A.g"),
        ("a.c", "API size f (state *s) { return 1; }", "f"),
        ("a.c", "int f(void) { EACH(a, b) { g(); } int = ; }", "f"),
    ],
)
def test_functions(path, source, names):
    assert [function.name for function in parsed(path, source).functions] == names.split()


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        (
            "a.py",
            "def f(a):\n return g('a')",
            '\ndef f(a):\r\n\t"Doc."\r\n\treturn g(\n"a",\n)  # Why.',
        ),
        (
            "a.js",
            "function f(a) { return g('a') }",
            '/** Doc. */\nfunction f(a) {\n  return g("a");\n}',
        ),
        (
            "a.go",
            "package a\nfunc f() { g(1) }",
            "package a\n\n// Doc.\nfunc f() {\n\tg(\n1,\n)\n}\n",
        ),
        ("a.rs", "fn f() { g() }", "/// Doc.\nfn f() {\n    g()\n}\n#[cfg(test)]\nmod tests;"),
        ("a.c", "int f() { return 1; }", "int\nf()\n{\n  return 1; /* Why. */\n}\n"),
    ],
)
def test_comments_and_layout_are_not_code(path, before, after):
    assert fingerprints(path, before) == fingerprints(path, after) != []
    assert parsed(path, before).code == parsed(path, after).code


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.py", "def f(a, b=1): return a", "def f(a: int, b: int = 1) -> int: return a"),
        ("a.ts", "function f(a) { return a }", "function f<T>(a: T): T { return a }"),
        ("a.py", "def f(a): return a", "class A:\n def f(a): return a\n b = 1"),
        ("a.go", "package a\nfunc f() {}", "//go:build linux\n\npackage a\nfunc f() {}"),
        ("a.py", "def f(): return 1", "#!/bin/python\ndef f(): return 1"),
        ("a.js", "function f() {}", "function f() {}\n}"),
    ],
)
def test_changes_to_a_file_that_leave_its_functions_alone(path, before, after):
    assert fingerprints(path, before) == fingerprints(path, after) != []
    assert parsed(path, before).code != parsed(path, after).code


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.py", "def f():\n if a:\n  b()\n  c()", "def f():\n if a:\n  b()\n c()"),
        ("a.py", "def f(): return 'a\\n b'", "def f(): return 'a\\n  b'"),
        ("a.py", "def f(): return (a,)", "def f(): return (a)"),
        ("a.py", "def f(): return f'{a:>3}'", "def f(): return f'{a:>4}'"),
        ("a.py", "@a\ndef f(): return 1", "@b\ndef f(): return 1"),
        ("a.js", "function f() { return a }", "function f() { return\na }"),
        ("a.js", "const f = () => ` `", "const f = () => `  `"),
        ("a.js", "const f = () => 1", "const g = () => 1"),
        ("a.ts", "class A { @a f() {} }", "class A { @b f() {} }"),
        ("a.go", 'package a\nfunc f() { g(" ") }', 'package a\nfunc f() { g("  ") }'),
        ("a.rs", "#[a] fn f() {}", "#[b] fn f() {}"),
        ("a.rs", 'fn f() { g!("a", r"b") }', 'fn f() { g!("a", r"c") }'),
        ("A.java", "class A { void f() {} }", "class A { synchronized void f() {} }"),
        ("a.c", "int f() { return ' '; }", "int f() { return '\t'; }"),
    ],
)
def test_changes_to_a_function(path, before, after):
    assert fingerprints(path, before) != fingerprints(path, after)
    assert parsed(path, before).code != parsed(path, after).code


def test_a_nested_function_is_not_part_of_the_outer_one():
    before, after = (fingerprints("a.py", f"def f():\n def g(): return {n}\n g()") for n in "12")
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


@pytest.mark.parametrize(
    ("path", "source", "found"),
    [
        ("a.py", "def f(a): assert a", True),
        ("a.py", "def f(s): s.assertEqual(1, 2)", True),
        ("a.py", "def assert_f(a): return 'assert a'", False),
        ("a.js", "const f = a => expect(a).toBe(1)", True),
        ("a.go", 'package a\nfunc f(t *T) { t.Fatalf("a") }', True),
        ("a.rs", "fn f() { assert_eq!(1, 2) }", True),
        ("a.rs", 'fn f() { a.expect("b") }', False),
    ],
)
def test_assertions(path, source, found):
    assert [function.has_assertion for function in parsed(path, source).functions] == [found]


RUST = """\
/// ```
/// assert_eq!(a::f(), {test});
/// ```
pub fn f() -> u8 {{ {code} }}
mod inner {{
    #[cfg(all(test, unix))]
    mod tests {{ #[test] fn t() {{ assert_eq!(f(), {test}); }} }}
    #[cfg(not(test))]
    fn g() -> u8 {{ {code} }}
}}
#[tokio::test]
async fn t{test}() {{}}
"""
PYTHON = 'class A:\n def f():\n  """\n  >>> A.f()\n  {test}\n  """\n  if True:\n   return {code}\n'
VITEST = "const f = () => {code}\nif (import.meta.vitest) {{ it('f', () => is(f(), {test})) }}\n"


@pytest.mark.parametrize(("path", "template"), [("a.rs", RUST), ("a.py", PYTHON), ("a.ts", VITEST)])
def test_inline_tests_can_be_exchanged_removed_and_restored(path, template):
    def version(code, test):
        return template.format(code=code, test=test).encode()

    old, new = version(1, 1), version(2, 2)
    without = with_inline_tests(path, new, b"")

    assert analyze(path, old).inline_tests != analyze(path, new).inline_tests
    assert analyze(path, with_inline_tests(path, old, new)) == analyze(path, version(1, 2))
    assert analyze(path, without)[1:3] == (analyze(path, new).code, b"")
    assert (
        analyze(path, with_inline_tests(path, without, old))[1:3]
        == analyze(path, version(2, 1))[1:3]
    )


def test_a_doctest_can_be_added_to_a_function_that_is_indented_differently():
    old = b"class A:\n    def f(): return 1\n"
    names = {}
    exec(with_inline_tests("a.py", old, PYTHON.format(code=2, test=2).encode()), names)
    [example] = doctest.DocTestParser().get_examples(names["A"].f.__doc__)
    assert (example.source, example.want, names["A"].f()) == ("A.f()\n", "2\n", 1)


def test_tests_of_absent_owners_are_dropped():
    assert with_inline_tests("a.py", b"", PYTHON.format(code=1, test=1).encode()) == b""
    tests = with_inline_tests("a.rs", b"", RUST.format(code=1, test=1).encode())
    assert tests.strip() == b"#[tokio::test]\nasync fn t1() {}"


def test_deep_nesting():
    content = b"function f() {" + b"if (a) {" * 3000 + b"g()" + b"}" * 3001
    _, markers = add_markers("a.js", content, analyze("a.js", content).functions, [1], 0)
    assert len(markers) == 3003


SOURCES = {
    "a.py": programs.PYTHON,
    "a.ts": programs.SCRIPT,
    "a.go": programs.GO,
    "a.rs": programs.RUST + RUST.format(code=1, test=1),
    "A.java": programs.JAVA,
    "a.h": programs.CPP,
}


@given(
    st.sampled_from(list(SOURCES)), st.integers(0, 900), st.integers(0, 200), st.binary(max_size=4)
)
def test_every_function_of_a_damaged_file_gets_a_marker(path, start, length, noise):
    source = SOURCES[path].encode()
    content = source[:start] + noise + source[start + length :]
    functions = analyze(path, content).functions
    _, markers = add_markers(path, content, functions, range(50), 0)

    assert [marker.function for marker in markers if marker.function] == functions
    assert with_inline_tests(path, content, content) == content
