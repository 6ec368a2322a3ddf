"""Servers that a project's tests need, started inside the sandbox."""

import glob
import shlex
import shutil
import socket
from collections.abc import Mapping

from msgspec.structs import replace

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.settings.schema import Service
from patchmesh_domain.text import clip
from patchmesh_workspace.checkouts.checkout import Checkout

START_SECONDS = 60
BUILT_IN = {
    "postgres": Service(
        # Debian keeps the server's programs off the PATH.
        start="PATH=$PATH:$(ls -dv /usr/lib/postgresql/*/bin 2>/dev/null | tail -n 1); "
        'initdb -D "$TMPDIR/postgres" -U postgres -A trust -E UTF8 --no-sync && '
        'exec postgres -D "$TMPDIR/postgres" -F -p {port} -k ""',
        port=5432,
        ready='grep -q ^ready "$TMPDIR/postgres/postmaster.pid"',
        env={
            "PGHOST": "127.0.0.1",
            "PGPORT": "{port}",
            "PGUSER": "postgres",
            "DATABASE_URL": "postgresql://postgres@127.0.0.1:{port}/postgres",
        },
    ),
    "redis": Service(
        start='exec redis-server --bind 127.0.0.1 --port {port} --dir "$TMPDIR" --save ""',
        port=6379,
        env={"REDIS_URL": "redis://127.0.0.1:{port}"},
    ),
}
_PROGRAMS = {"postgres": "initdb", "redis": "redis-server"}


def installed_service(name: str) -> Service | None:
    """Return a built-in service, if its programs are in the system folders that sandboxes have."""
    folders = ["/usr/local/bin", "/usr/bin", *glob.glob("/usr/lib/postgresql/*/bin")]
    return BUILT_IN[name] if shutil.which(_PROGRAMS[name], path=":".join(folders)) else None


def plan_services(wanted: Mapping[str, Service | None], own_network: bool) -> dict[str, Service]:
    """Return the services with their ports filled in. None selects a built-in service.

    Without a network namespace, concurrent steps would collide, so each service gets a free port.
    """
    planned = {}
    for name, given in wanted.items():
        service = given or BUILT_IN[name]
        port = service.port if own_network else _free_port()
        planned[name] = replace(
            service,
            port=port,
            start=_with_port(port, service.start),
            ready=_with_port(port, service.ready or ": <>/dev/tcp/127.0.0.1/{port}"),
            env={key: _with_port(port, value) for key, value in service.env.items()},
        )
    return planned


async def start_services(checkout: Checkout, services: Mapping[str, Service]) -> None:
    """Start each service in the sandbox and wait until it is ready."""
    for number, (name, service) in enumerate(services.items()):
        log = f'"$TMPDIR/service-{number}.log"'
        # Only a failing start command ends the wait, because a server that daemonizes exits with 0.
        script = f"""
            {{ bash -c {shlex.quote(service.start)} || touch {log}.failed; }} >{log} 2>&1 &
            until bash -c {shlex.quote(service.ready or "")} >/dev/null 2>&1; do
              if [ -e {log}.failed ] || [ $SECONDS -ge {START_SECONDS} ]; then cat {log}; exit 1; fi
              sleep 0.05
            done"""
        done = await checkout.run(script, 2 * START_SECONDS)
        if done.exit_code:
            reason = clip(done.text.strip(), 1000) or f"it was not ready in {START_SECONDS} s"
            raise EnvironmentProblem(f"the service {name} did not start in the sandbox: {reason}")


def _with_port(port: int, text: str) -> str:
    return text.replace("{port}", str(port))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
