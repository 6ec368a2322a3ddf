"""A collector that takes OTLP/HTTP, and a real Prometheus."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from patchmesh.local.servers import claim_port
from patchmesh_models.scripted.http import read_request
from tests.deploy.files import program
from tests.support import until


class Collector:
    def __init__(self, *, hanging=False):
        self.hanging = hanging
        self.raw = b""
        self.spans = []
        self._talks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._talk, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._talks:
            writer.close()

    def named(self, start):
        return [span for span in self.spans if span.name.startswith(start)]

    async def _talk(self, reader, writer):
        self._talks.add(writer)
        with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
            while request := await read_request(reader):
                assert request.path == "/v1/traces"
                assert request.headers["content-type"] == "application/x-protobuf"
                self.raw += request.body
                for sent in ExportTraceServiceRequest.FromString(request.body).resource_spans:
                    self.spans += (
                        SimpleNamespace(
                            name=span.name,
                            trace=span.trace_id.hex(),
                            id=span.span_id.hex(),
                            parent=span.parent_span_id.hex(),
                            start=span.start_time_unix_nano,
                            end=span.end_time_unix_nano,
                            about=_plain(sent.resource.attributes) | _plain(span.attributes),
                        )
                        for scope in sent.scope_spans
                        for span in scope.spans
                    )
                if not self.hanging:
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@asynccontextmanager
async def prometheus(folder, urls):
    """Yields a function that gives a query's samples at a time, as pairs of labels and value."""
    targets = [{"targets": [url.split("/")[2] for url in urls]}]
    job = {"job_name": "patchmesh", "scrape_interval": "1s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    claim = claim_port()
    address = f"127.0.0.1:{claim.getsockname()[1]}"
    process = await asyncio.create_subprocess_exec(
        program("prometheus"),
        *("--config.file=prometheus.yml", f"--web.listen-address={address}"),
        *("--storage.tsdb.path=data", "--scrape.discovery-reload-interval=50ms"),
        cwd=folder,
        stderr=subprocess.DEVNULL,
    )
    client = httpx2.AsyncClient(base_url=f"http://{address}", trust_env=False, verify=False)

    async def is_ready():
        assert process.returncode is None
        with suppress(httpx2.TransportError):
            return (await client.get("-/ready")).is_success

    async def query(expression, at):
        answer = await client.get("api/v1/query", params={"query": expression, "time": at})
        assert answer.is_success, answer.text
        return [(r["metric"], float(r["value"][1])) for r in answer.json()["data"]["result"]]

    try:
        await until(is_ready)
        yield query
    finally:
        process.kill()
        await process.wait()
        await client.aclose()
        claim.close()
