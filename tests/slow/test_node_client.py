"""The example and the NATS permissions of docs/api.md, with the official client from npm."""

import asyncio
import re
import subprocess
from urllib.parse import urlsplit

import nats
import pytest

from patchmesh.local.servers import LocalServers
from patchmesh.server.nats_intake import serve_submissions
from tests.support import QUICK_CHECK, ROOT, Cli, until

pytestmark = pytest.mark.slow


def documented(language):
    page = (ROOT / "docs/api.md").read_text()
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture
async def servers(tmp_path):
    servers = LocalServers(tmp_path)  # they start at the next await
    mesh = urlsplit(servers.nats_url)
    passwords = f'MESH_PASSWORD: "{mesh.password}"\nBILLING_PASSWORD: "billing-password"\n'
    config = f"listen: 127.0.0.1:{mesh.port}\n{passwords}{documented('text')}"
    (tmp_path / "nats.conf").write_text(config)
    try:
        await servers.ready()
        yield servers
    finally:
        await servers.stop()


async def test_a_submit_only_user_gets_a_branch_and_no_more(team, servers, repo, tmp_path):
    team.start(serve_submissions(team.bus, private=True))
    repo.commit({"patchmesh.toml": f'checks = ["{QUICK_CHECK}"]'})
    (tmp_path / "submit.mjs").write_text(documented("js"))
    install = ["npm", "install", "--silent", "--prefix", tmp_path, "@nats-io/transport-node"]
    await asyncio.to_thread(subprocess.run, install, check=True)

    url = f"nats://billing:billing-password@127.0.0.1:{urlsplit(servers.nats_url).port}"
    done = await Cli(tmp_path, {"PATCHMESH_NATS_URL": url}, "node")("submit.mjs", repo.path)
    assert done.stdout.split() == ["passed", *repo.branches()], done.stderr
    assert [task.owner for task in await team.mesh.tasks()] == ["nats:billing"]

    refusals = []

    async def note(error):
        refusals.append(str(error))

    async with await nats.connect(url, error_cb=note) as billing:
        await billing.publish("patchmesh.submit", b"{}")
        await billing.publish("patchmesh.inbox.any", b"{}")
        await billing.subscribe("_INBOX.>")
        await until(lambda: len(refusals) == 3)
    assert all("permissions violation" in refusal for refusal in refusals)
