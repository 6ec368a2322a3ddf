import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchmesh_indexer.parsing.languages import LANGUAGES
from patchmesh_indexer.parsing.splitting import split_file

SCRIPT = """\
import x from "x";
/** Adds. */
export function add(a, b) {
  const inner = () => 1;
}
export class Cart {
  total() {}
  onClick = () => {};
}
export const Button = memo((props) => 1);
Cart.prototype.empty = function () {};
module.exports = { save() {}, load: async () => {} };
const limit = 3;
"""
IN_SCRIPT = "add:2-5 Cart:6-9 Cart.total:7-7 Cart.onClick:8-8 Button:10-10 Cart.empty:11-11"
IN_SCRIPT += " save:12-12 load:12-12"
SAMPLES = {
    "python": (
        "import os\n\n# Why.\n@cache\ndef add(a):\n    def inner(): pass\n\nclass Cart:\n"
        "    # First.\n    async def total(self): pass\n    class Line:\n        pass\n"
        "if os.name:\n    def only(): pass\n",
        "add:3-6 Cart:8-12 Cart.total:9-10 Cart.Line:11-12 only:14-14",
    ),
    "javascript": (SCRIPT, IN_SCRIPT),
    "typescript": (
        SCRIPT + "interface Item { id: string }\ntype Id = string;\nnamespace N { enum E { A } }\n",
        IN_SCRIPT + " Item:14-14 Id:15-15 E:16-16",
    ),
    "tsx": ("export const App = (p: P) => <div>\n{p.x}</div>;\n", "App:1-2"),
    "go": (
        "package p\n\n// Cart holds.\ntype Cart[T any] struct {\n}\n"
        "func (c *Cart[T]) Total() int {\n}\nfunc Add() {}\n",
        "Cart:3-5 Cart.Total:6-7 Add:8-8",
    ),
    "rust": (
        "mod other;\n/// A cart.\n#[derive(Debug)]\nstruct Cart<T>(T);\n"
        "impl<T> Show for Cart<T> {\n    fn show(&self) {}\n}\nfn add() {}\n",
        "Cart:2-4 Cart:5-7 Cart.show:6-6 add:8-8",
    ),
    "java": (
        "package p;\nclass Cart {\n  Cart() {}\n  /** Sum. */\n  @Override\n  int total() {}\n"
        "  record Line(int n) {}\n}\n",
        "Cart:2-8 Cart.Cart:3-3 Cart.total:4-6 Cart.Line:7-7",
    ),
    "c": (
        "struct cart { int n; };\ntypedef struct { int n; } line_t;\nstruct cart one;\n#ifdef X\n"
        "static char *name(struct cart *c) {\n}\n#endif\n#define MAX(a) a\n",
        "cart:1-1 line_t:2-2 name:5-6 MAX:8-8",
    ),
    "c++": (
        "namespace shop {\n// A cart.\ntemplate <class T>\nclass Cart {\n  ~Cart() {}\n};\n"
        "int &Cart<T>::total() const {}\n}\n",
        "Cart:2-6 Cart.~Cart:5-5 Cart.total:7-7",
    ),
    "c#": (
        "namespace Shop;\nclass Cart {\n  [Pure]\n  int Total() => 1;\n  int Size { get; }\n}\n",
        "Cart:2-6 Cart.Total:3-4 Cart.Size:5-5",
    ),
    "ruby": (
        "module Shop\n  class Cart\n    # Whether.\n    def empty?\n    end\n"
        "    def self.load; end\n  end\nend\n",
        "Shop:1-8 Shop.Cart:2-7 Shop.Cart.empty?:3-5 Shop.Cart.load:6-6",
    ),
    "php": (
        "<?php\nnamespace Shop;\nclass Cart {\n  public function total() {}\n}\n"
        "function add() {}\n",
        "Cart:3-5 Cart.total:4-4 add:6-6",
    ),
}


def outline(text, kind):
    chunks = [chunk for chunk in split_file(text.encode(), kind) if chunk.symbol]
    return " ".join(f"{chunk.symbol}:{chunk.start_line}-{chunk.end_line}" for chunk in chunks)


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_is_cut_into_its_definitions(language):
    text, expected = SAMPLES[language]
    assert outline(text, language) == expected


def test_whatever_a_script_exports_is_a_definition():
    text = (
        "/** Maps. */\nexport const map: Map = dual(2, (self, f) => {\n  const g = () => 1\n})\n"
        "export const zip: Zip = internal.zip\nexport const { a, b } = pair\nconst hidden = 3\n"
        "export const cart = store({\n  add() {},\n})\n"
    )
    assert outline(text, "typescript") == "map:1-4 zip:5-5 cart:8-10 cart.add:9-9"
    signatures = [chunk.signature for chunk in split_file(text.encode(), "typescript")]
    assert signatures[:2] == ["map: Map = dual(2, (self, f) =>", "zip: Zip"]


def test_a_syntax_error_does_not_hide_the_definitions_after_it():
    text = "const a = f({\n  x: (\n\nexport function one() {}\n\n/** Two. */\nfunction two() {}\n"
    assert outline(text, "typescript") == "one:4-4 two:6-7"


def test_macros_do_not_hide_a_class():
    text = "BEGIN_SHOP\nclass SHOP_API Cart : Base {\n  Q_OBJECT\n  int total() {}\n};\n"
    text += "struct IO final {};\nvoid ::add() {}\n"
    assert outline(text, "c++") == "Cart:2-5 Cart.total:4-4 IO:6-6 add:7-7"


def test_prose_is_cut_at_its_headings():
    text = "intro\n# Install\n```sh\n# a comment\n```\n\nUse\n===\nwords\n"
    assert outline(text, "prose") == "Install:2-5 Use:7-9"


def test_a_function_that_holds_a_whole_module_is_looked_into():
    text = "function checker() {\nfunction inner() {}\n" + "work();\n" * 400 + "}"
    assert outline(text, "javascript") == "checker:1-403 checker.inner:2-2"


def test_deep_nesting_does_not_stop_the_rest_of_a_file():
    text = "x = " + "[" * 5000 + "]" * 5000 + ";\nfunction after() {}\n"
    assert outline(text, "javascript") == "after:2-2"


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from("\n".join(text for text, _ in SAMPLES.values()).split("\n"))),
    st.sampled_from([*LANGUAGES, "prose", "data"]),
)
def test_every_line_of_broken_code_is_in_one_chunk(lines, kind):
    chunks = split_file("\n".join(lines).encode(), kind)
    owned = sorted(n for chunk in chunks for span in chunk.spans for n in range(*span))
    assert [n for n in owned if lines[n]] == [n for n, line in enumerate(lines) if line]
