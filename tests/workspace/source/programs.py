"""Programs that are awkward to instrument. The code on a line that says "never" does not run."""

PYTHON = '''\
#!/usr/bin/env python3
# coding: utf-8
"""Module."""
from __future__ import annotations
import dataclasses, enum, os
from unittest import mock

@dataclasses.dataclass
class Cart:
\tsize: int = 0
\tdef __grow(self): self.size += 1; return self
\tdef add(self):
\t\t"""Adds."""
\t\tfor _ in range(2):
\t\t\tself.__grow()
\t\tif self.size > 5:
\t\t\treturn None  # never
\t\telse: return self.size

def colors():
    class Color(enum.Enum):
        "Colors."
        RED = 1
    match Color.RED:
        case Color.RED:
            yield list(Color), Color.__doc__

def unused(): return 1  # never
double = lambda x: x * 2
with mock.patch("os.mkdir"), mock.patch("builtins.open"), mock.patch.dict(os.environ, clear=True):
    print(__doc__, Cart().add(), Cart.add.__doc__, list(colors()), double(2), flush=True)
os._exit(0)
'''

SCRIPT = """\
#!/usr/bin/env node
'use strict'
const process = { env: {} }
class Base { constructor (size) { this.size = size } }
class Cart extends Base {
  double = () => ({ size: this.size * 2 })
  constructor () { super(2); this.items = [] }
  get empty () { 'use strict' // A comment.
    return this === undefined }
}
const tools = (function () {
  return { sign: x => y => x + y,
    unused () { return 1 } } // never
})()
function classify (n) {
  let total = 0
  outer: for (const i of [1, 2]) for (;;) { total += i; continue outer }
  ;[1].forEach(i => { total += i })
  if (n < 0)
    return 'negative' // never
  else if (n > 0) total++
  switch (n) {
    case 1: return total
    default:
      throw new Error() // never
  }
}
const sent = new Function(`return (${classify})(1)`)
console.log(new Cart().double(), new Cart().empty, tools.sign(1)(2), classify(1), sent())
console.log((function () { return this })())
"""

GO = """\
//go:build !never

package main // import "example"

import "fmt"

type Cart[T any] struct{ items []T }

func (c *Cart[T]) Add(item T) int { c.items = append(c.items, item); return len(c.items) }

var double = func(n int) int { return n * 2 }
var early = double(2)

func unused() {} // never

func main() {
	n := 0
again:
	for n < 2 {
		n++
		continue again
	}
	switch {
	case n == 2:
		fallthrough
	case n == 3:
		fmt.Println(early, (&Cart[int]{}).Add(1))
	default:
		panic(n) // never
	}
}
"""

RUST = """\
#![deny(warnings, unused_results, unused_qualifications, unused_extern_crates)]
#![forbid(unsafe_code)]
#![no_std]
#[macro_use]
extern crate std as host;
const fn size() -> usize { 2 }
static DOUBLE: fn(u8) -> u8 = |n| n * 2;
mod cart {
    pub trait Total { fn total(&self) -> u8 { 1 } }
    impl<T> Total for [T] {}
    pub fn nothing() {}
}
fn main() {
    #![allow(unused_labels)]
    use cart::Total;
    const SIZE: usize = { let n = size(); n + 1 };
    let items = [0u8; { 1 + SIZE }];
    #[cfg(windows)]
    missing(); // never
    cart::nothing();
    let n = 'found: { if items.len() > 9 {
        break 'found 0; // never
    } else { items.total() } };
    println!("{}", DOUBLE(n))
}
"""

JAVA = """\
public class Main {
  interface Sized { int size(); default int twice() { return size() * 2; } }
  enum Color { RED { @Override int code() { return 1; } }; abstract int code(); }
  static final Runnable GREET = () -> { System.out.println("hello"); };
  final int size;
  Main() { this(2); }
  Main(int size) { super(); this.size = size; }
  static void unused() { throw new IllegalStateException(); } // never
  public static void main(String[] arguments) {
    int java;
    if (arguments.length > 0)
      java = 1; // never
    else if (arguments.length == 0) java = 2;
    else
      return; // never
    switch (java) { case 2: GREET.run(); break; default: }
    Sized sized = () -> new Main().size;
    System.out.println(sized.twice() + Color.RED.code());
  }
}
"""

C = """\
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <stdio.h>
#include <unistd.h>
#define TWICE(i) for (i = 0; i < 2; i++)
#define API
static int *first(int *items) { int *item = items; int offset = 0; return item + offset; }
API int unused(void) { return 1; } /* never */
int main(void) {
  int i, total = 0;
  errno = 7;
  TWICE(i) { total++; }
  {
    if (total > 5)
      goto end; /* never */
    else total++;
#ifdef MISSING
    missing(); /* never */
#endif
    switch (total) {
      case 3: total++; /* fall through */
      default: break;
    }
  }
end:
  printf("%d %d %d\\n", *first(&total), errno, __LINE__);
  fflush(stdout);
  _exit(0);
}
"""

CPP = """\
extern "C" int printf(const char *, ...);
namespace shop {
constexpr int square(int n) { return n * n; }
static_assert(square(2) == 4, "");
template <class T> struct Cart {
  T size;
  Cart() try : size(2) { size++; } catch (...) {
    throw;
  }
  ~Cart() noexcept {}
  explicit operator bool() const { return size > 0; }
  T &get();
  void unused() {} // never
};
template <class T> T &Cart<T>::get() { return size; }
}
auto twice = [](int n) { return n * 2; };
int main() {
  shop::Cart<int> cart;
  int items[] = {1, 2};
  for (int item : items) cart.get() += item;
  if (cart) printf("%d\\n", twice(shop::square(cart.get())));
}
"""
