"""A provider is added to a copy of the source with one module and one table row, and called."""

import asyncio
import json
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import patchmesh_domain
import patchmesh_models
from patchmesh_models.scripted.http import read_request

ROW = '"acme": ProviderRow("patchmesh_models.providers.acme", ("ACME_",)),'

# It uses no SDK, signs its requests, has the model in the path, and streams lines of JSON.
MODULE = """
import hashlib
import json

from patchmesh_models.errors import Diagnosis
from patchmesh_models.provider import Provider, ReplyContent, StreamReader, Transport, Variables
from patchmesh_models.wire import encode


class Busy(Exception):
    pass


class AcmeTransport(Transport):
    def __init__(self, env, http):
        self.env, self.http = env, http

    async def stream(self, name, body, headers):
        signature = hashlib.sha256(self.env["ACME_SECRET"].encode() + body).hexdigest()
        headers = {**headers, "x-signature": signature, "x-variables": " ".join(self.env)}
        url = f"{self.env['ACME_URL']}/models/{name}"
        async with self.http.stream("POST", url, content=body, headers=headers) as response:
            if response.status_code == 418:
                raise Busy(f"no capacity for {self.env['ACME_SECRET']}")
            async for line in response.aiter_lines():
                yield json.loads(line)

    def diagnose(self, error):
        return Diagnosis("transient", str(error)) if isinstance(error, Busy) else None


class Reader(StreamReader):
    text = ""

    def feed(self, event):
        self.text += event["piece"]
        self.stop = event.get("stop")

    def content(self, used_ids):
        return ReplyContent(self.text, ())


class Acme(Provider):
    variables = Variables("ACME_URL", ("ACME_SECRET",))
    defaults = {"strong": "big"}

    def connect(self, env, http):
        return AcmeTransport(env, http)

    def encode_start(self, name, system, tools):
        return b'{"lines":['

    def encode_user(self, message):
        return encode(message.text)

    def encode_reply(self, text, calls):
        return encode(text)

    def options(self, name, call):
        return {"limit": call.max_tokens}

    def reader(self, call):
        return Reader()


PROVIDER = Acme()
"""

PROGRAM = """
import asyncio, os

from patchmesh.local.credentials import with_same_endpoints
from patchmesh_domain.agent.messages import UserMessage
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.parsing import parse
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.client import Models
from patchmesh_models.conversation import Conversation
from patchmesh_models.prices import ModelPricing
from patchmesh_models.retries import RetryPolicy, call_with_retries


async def report(message):
    print(message.partition(";")[0])


async def main():
    print(parse(b'model = "acme:big"\\n[providers.acme]', OperatorSettings, "file").model)
    try:
        parse(b'grants.variables = ["ACME_SECRET"]', ProjectSettings, "file")
    except UsageError:
        print("not granted")
    print("ACME_SECRET" in with_same_endpoints(os.environ, {"ACME_URL": "another server"}))
    credentials = ProviderCredentials.from_env(os.environ)
    conversation = Conversation("", ())
    conversation.append(UserMessage(text="Hello"))
    async with Models() as models:
        reply = await call_with_retries(
            [credentials.choose(None, "strong")],
            lambda model: models.call(credentials, model, conversation, max_tokens=9, headers={}),
            report,
            RetryPolicy(first_wait=0),
        )
    print(reply.text, ModelPricing(reply.model, None).charge(reply.tokens).unpriced_tokens > 0)


asyncio.run(main())
"""


async def test_a_provider_with_its_own_transport_takes_one_module_and_one_row(tmp_path):
    for package in (patchmesh_domain, patchmesh_models):
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
    (tmp_path / "patchmesh_models/providers/acme.py").write_text(MODULE)
    table = tmp_path / "patchmesh_domain/settings/schema.py"
    table.write_text(table.read_text().replace("\nPROVIDERS = {", "\nPROVIDERS = {" + ROW))
    requests = []

    async def answer(reader, writer):
        with closing(writer):
            requests.append(await read_request(reader))
            status = 418 if len(requests) == 1 else 200
            writer.write(b"HTTP/1.1 %d \r\nconnection: close\r\n\r\n" % status)
            writer.write(b'{"piece": "Hi "}\n{"piece": "there", "stop": "done"}\n')
            await writer.drain()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        env = {"ACME_URL": url, "ACME_SECRET": "acme-secret-value", "OPENAI_ORG_ID": "other"}
        env |= {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path)}
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-c", PROGRAM, env=env, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await child.communicate()

    assert output.decode().splitlines() == [
        "acme:big",
        "not granted",
        "False",
        "acme:big: no capacity for ${ACME_SECRET}",
        "Hi there True",
    ]
    request = requests[-1]
    assert request.path == "/models/big"
    assert json.loads(request.body) == {"lines": ["Hello"], "limit": 9}
    assert request.headers["x-variables"] == "ACME_SECRET ACME_URL"
    assert len(request.headers["x-signature"]) == 64
