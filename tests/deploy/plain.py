"""Compose's services as plain processes.

Each has its own command, variables, health check and seccomp profile. Only places differ: a host
is loopback, a port is a free one, and a volume is a folder.
"""

import asyncio
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from patchmesh.local.programs import require_program
from patchmesh.local.servers import claim_port, is_listening
from tests.deploy.files import DEPLOY, program
from tests.support import until

_IMAGE_VARIABLES = re.search("^ENV (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1]
_PORTS = "4222|8222|6379|8420|9464"
_METRICS = "9464"


class Plain:
    def __init__(self, clone, stand_ins):
        """`stand_ins` has a URL for each URL of a service that cannot be started."""
        self._stand_ins = stand_ins
        self._clone = clone
        self._services = clone.services()
        self._claims = defaultdict(claim_port)
        self._started = {}

    async def up(self, *containers):
        """They are healthy on return."""
        async with asyncio.TaskGroup() as group:
            for container in containers:
                group.create_task(self._start(container))

    async def exec(self, container, *command):
        process = await self._spawn(container, command, asyncio.subprocess.PIPE)
        said, _ = await process.communicate()
        return process.returncode, said.decode()

    async def stop(self, *containers):
        """Their exit codes."""
        for container in containers:
            self._started[container].terminate()
        return [await self._started[container].wait() for container in containers]

    async def aclose(self):
        for process in self._started.values():
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        for claim in self._claims.values():
            claim.close()

    def log(self, container):
        return self._clone.path / f"{container}.log"

    def port(self, port, container=None):
        return self._claims[port, container if port == _METRICS else None].getsockname()[1]

    async def _start(self, container):
        service = self._services[container]
        assert set(service.get("depends_on", ())) <= set(self._started)
        command = ["patchmesh"] * service["image"].startswith("patchmesh") + service["command"]
        command += ["--addr", "127.0.0.1"] * (container == "nats")
        with self.log(container).open("w") as log:
            process = self._started[container] = await self._spawn(container, command, log)
        kind, *check = service["healthcheck"]["test"]
        check = ["sh", "-c", *check] if kind == "CMD-SHELL" else check
        program(check[0])
        port = self.port(re.search(_PORTS, check[-1])[0], container)

        async def is_healthy():
            assert process.returncode is None, self.log(container).read_text()
            return await is_listening(port) and not (await self.exec(container, *check))[0]

        await until(is_healthy)

    async def _spawn(self, container, command, output):
        service = self._services[container]
        env = dict(pair.split("=") for pair in _IMAGE_VARIABLES.split()) | service["environment"]
        env = {name: self._here(container, v) for name, v in env.items() if v is not None}
        command = [self._here(container, word) for word in command]
        for option in service["security_opt"] if command[0] == "patchmesh" else ():
            if option.startswith("seccomp="):
                profile = self._clone.path / option.removeprefix("seccomp=")
                confine = Path(__file__).with_name("confine.py")
                command = [sys.executable, "-S", confine, profile, *command]
        return await asyncio.create_subprocess_exec(
            *command,
            env={**env, "PATH": f"{os.environ['PATH']}:/usr/sbin"},
            cwd=self._clone.path,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=asyncio.subprocess.STDOUT,
        )

    def _here(self, container, text):
        if place := (self._stand_ins | self._mounts(self._services[container])).get(text):
            return str(place)
        text = re.sub(rf"(?<=//)({'|'.join(self._services)})(?=:)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(rf"\b({_PORTS})\b", lambda port: str(self.port(port[0], container)), text)

    def _mounts(self, service):
        places = {}
        for mount in service.get("volumes", ()):
            target, source = Path(mount["target"]), Path(mount["source"])
            if mount["type"] == "volume":
                (source := self._clone.path / "volumes" / source).mkdir(parents=True, exist_ok=True)
            elif folder := places.get(str(target.parent)):
                with suppress(FileExistsError):
                    (folder / target.name).symlink_to(source)
            places[str(target)] = self._for_installed_nats(source)
        return places

    def _for_installed_nats(self, source):
        """Debian's NATS 2.9 refuses `sync_interval`, so it gets a copy without that line."""
        if source.name != "nats.conf":
            return source
        version = subprocess.check_output([require_program("nats-server"), "--version"], text=True)
        if "v2.9." not in version:
            return source
        copy = self._clone.path / "nats-2.9.conf"
        copy.write_text(re.sub(r"sync_interval:.*", "", source.read_text()))
        return copy
