"""The runs that gather the evidence on a commit, with one module for each kind of evidence."""
