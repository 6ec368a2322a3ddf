from patchmesh_workspace.git.filtered_mirror import FilteredMirror
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.system.scratch import Scratch


async def test_a_filtered_commit_has_only_the_readable_files(repo, tmp_path):
    repo.commit({"docs/open.md": "open\n", "secret.txt": "secret\n"})
    scratch = Scratch(tmp_path / "scratch")
    full = Mirror(str(repo.path), tmp_path / "full", scratch)
    await full.fetch(repo.head)
    view = FilteredMirror(full, lambda path: path == "docs/open.md", tmp_path / "view", scratch)
    assert (await view.tree(await view.of(repo.head))).paths == ["docs/open.md"]
    await scratch.close()
