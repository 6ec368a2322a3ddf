import json

import pytest

from patchmesh import UsageError
from patchmesh.evaluation.instances import read_instances, select

LINE = {
    "instance_id": "acme__slug-1",
    "repo": "acme/slug",
    "base_commit": "a" * 40,
    "problem_statement": "Keep digits\u2028in café",
    "test_patch": "a line\r\n",
    "version": "1.0",
    "FAIL_TO_PASS": '["t.py::new"]',
    "PASS_TO_PASS": "[]",
}


def jsonl(*rows):
    return "".join(json.dumps(LINE | row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        file = tmp_path / "tasks.jsonl"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_instances(file, **options)

    return read


def test_a_file_reads_the_same_however_it_was_saved(read):
    (clean,) = read(jsonl({}))
    assert (clean.fail_to_pass, clean.pass_to_pass) == (("t.py::new",), ())
    assert (clean.repo, clean.test_patch) == ("https://github.com/acme/slug", "a line\r\n")
    for saved in (
        f"\n{jsonl({})}  \n".replace("\n", "\r\n").encode("utf-8-sig"),
        jsonl({}).encode("utf-16"),
        jsonl({"FAIL_TO_PASS": ["t.py::new"], "patch": None, "base_commit": "A" * 40}),
        jsonl({}).replace("FAIL_TO_PASS", "fail_to_pass"),
        json.dumps([LINE], indent=2),
    ):
        assert read(saved) == [clean]


def test_where_a_repository_is_found(read, tmp_path):
    def found(repo, repos=None):
        return read(jsonl({"repo": repo}), repos=repos)[0].repo

    (tmp_path / "clones/acme__slug").mkdir(parents=True)
    assert found("acme/slug", str(tmp_path / "clones")) == str(tmp_path / "clones/acme__slug")
    assert found("acme/slug", "https://git.example.com") == "https://git.example.com/acme/slug"
    assert found("acme/slug", "git@example.com:") == "git@example.com:acme/slug"
    assert found("../slug") == f"{tmp_path}/../slug"
    assert found("git@example.com:a/b.git", "elsewhere") == "git@example.com:a/b.git"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "has no instance"),
        (jsonl({}) + "{oops\n", "line 2: JSON is malformed"),
        (jsonl({}, {}), "line 2: 'acme__slug-1' is there twice"),
        (jsonl({"problem_statement": None}), "line 1: .*missing .* `problem_statement`"),
        (jsonl({"base_commit": "main"}), "not a commit's id"),
        (jsonl({"FAIL_TO_PASS": "t.py::new"}), "FAIL_TO_PASS is neither"),
        (jsonl({"settings": "nowhere.toml"}), "cannot read .*nowhere.toml"),
        (jsonl({"repo": "ftp://example.com/slug"}), "line 1: a repository's URL is"),
        pytest.param('{"a":' * 100_000, "line 1", id="nested"),
        ("PAR1", "Parquet"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_choosing_instances(read):
    instances = read(jsonl({"instance_id": "a-1"}, {"instance_id": "b[2]"}, {"instance_id": "a-3"}))
    assert select(instances, ["a-*"]) == instances[::2]
    assert select(instances, ["b[2]"]) == instances[1:2]
    with pytest.raises(UsageError, match="nearest known one is 'a-3'"):
        select(instances, ["a3"])
