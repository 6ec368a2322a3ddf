"""The shipped configurations of NATS, on a release like that of their images."""

import os
import subprocess

import httpx2
import pytest

from patchmesh.local.child_process import ChildProcess
from patchmesh.local.programs import require_program
from patchmesh.local.servers import claim_port, is_listening
from tests.support import ROOT, until

DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("platform", ["compose", "kubernetes"])
async def test_a_deployed_server_syncs_before_it_acknowledges(platform, tmp_path):
    server = require_program("nats-server")
    if b"v2.9." in subprocess.check_output([server, "--version"]):
        pytest.skip("NATS 2.9 has no sync_interval; `make test-nats` runs this")
    with claim_port() as client, claim_port() as monitor, claim_port() as cluster:
        port, http, route = (claim.getsockname()[1] for claim in (client, monitor, cluster))
        shipped = (DEPLOY / platform / "nats.conf").read_text()
        here = shipped.replace("port: 6222", f"listen: 127.0.0.1:{route}")
        (config := tmp_path / "nats.conf").write_text(here.replace("store_dir: /data", ""))
        env = {f"ROUTE_{number}": f"nats://127.0.0.1:{route}" for number in range(3)}
        env |= {"POD_NAME": "nats-0", "NATS_PASSWORD": f"p{os.urandom(8).hex()}"}
        options = ["-a", "127.0.0.1", "-p", str(port), "-m", str(http), "-sd", str(tmp_path)]
        child = ChildProcess("nats-server", [server, "-c", str(config), *options], env)
        try:
            await until(lambda: child.deaths or is_listening(port))
            async with httpx2.AsyncClient(trust_env=False) as web:
                state = (await web.get(f"http://127.0.0.1:{http}/varz")).json()
        finally:
            await child.stop(9)
    assert state["jetstream"]["config"]["sync_always"] is True
