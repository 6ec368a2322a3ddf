"""Detection on files that are given as text, without a repository."""

from patchmesh_workspace.ecosystems.declared.paths import source_paths
from patchmesh_workspace.ecosystems.projects.discovery import project_folders
from patchmesh_workspace.ecosystems.projects.survey import survey
from patchmesh_workspace.environments.services import BUILT_IN
from patchmesh_workspace.git.tree import Tree

PYTEST = "python3 -m pytest"
PYTHON = {"requirements.txt": "", "tests/test_a.py": ""}
NODE = {"package.json": '{"scripts": {"test": "node --test"}}', "a.test.js": ""}
PACKAGE = {"pyproject.toml": "[project]\nname = 'a'", "tests/test_a.py": ""}


def detect(files, built_in=BUILT_IN.get):
    tree = Tree.of_paths(files)
    folders = project_folders(tree)
    # Other scripts and YAML files are not read from a real repository either.
    wanted = source_paths(tree, folders)
    texts = {p: t for p, t in files.items() if p in wanted or not p.endswith((".yml", ".sh"))}
    return survey(tree, texts, folders, built_in)


def under(folder, files):
    return {f"{folder}/{path}": text for path, text in files.items()}
