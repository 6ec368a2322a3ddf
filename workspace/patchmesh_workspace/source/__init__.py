"""Reading and instrumenting source files, to learn which of a change's code the tests run."""
