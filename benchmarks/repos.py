"""Creates a repository of any size, with one 4 KB file for agents to read."""

import subprocess
from hashlib import sha256
from pathlib import Path

PAGE = "".join(sha256(bytes([line])).hexdigest()[:63] + "\n" for line in range(64))


def make_repo(path: Path, files: int) -> Path:
    for number in range(files):
        file = path / f"package{number // 25}" / f"module{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line of module {number}\n" * 400)
    (path / "page.txt").write_text(PAGE)
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"], ["repack", "-adq"]):
        subprocess.run(["git", *identity, *command], cwd=path, check=True)
    return path
