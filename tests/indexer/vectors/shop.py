"""A small project, with a query that only its meaning can answer."""

from importlib.util import find_spec

import pytest

needs_chroma = pytest.mark.skipif(not find_spec("chromadb"), reason="chromadb is not installed")

MODEL = "openai:text-embedding-3-small"
FILES = {
    "prices.py": "def discount(total):\n    return total / 2\n\n\ndef tax(total):\n    return 0\n",
    "parcels.py": "def weight(parcel):\n    return parcel.grams\n",
}
SYNONYMS = {"rebate": "discount", "heaviness": "weight"}
