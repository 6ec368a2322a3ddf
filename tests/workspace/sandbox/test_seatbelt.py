"""The Seatbelt launch, as far as it can be checked without macOS."""

import os
import subprocess

from patchmesh_workspace.sandbox.seatbelt import seatbelt


def test_the_shared_xcrun_cache_is_read_only(tmp_path):
    profile = seatbelt([], [tmp_path], tmp_path, [])[2]
    [rule] = [line for line in profile.splitlines() if "/T/xcrun_db" in line]
    assert rule.startswith("(allow file-read* (regex")


def test_commands_get_a_private_xcrun_cache(tmp_path):
    inside = seatbelt([], [tmp_path], tmp_path, [])[3:]
    env = {"PATH": os.environ["PATH"], "TMPDIR": f"{tmp_path}/a b"}
    output = subprocess.check_output([*inside, "printenv", "xcrun_db"], env=env, text=True)
    assert output == f"{tmp_path}/a b/xcrun_db\n"
