"""Servers of the tests' own: a web site, and stand-ins as strict as the paper services."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

ELICIT_KEY = "elk_live_0123456789"
OPENALEX_KEY = "alex-0123456789"
PUBLIC = "127.0.0.2"  # the `internet` fixture has it count as a public address


class Paper(NamedTuple):
    title: str
    abstract: str | None
    pdf: str | None = None


class Seen(NamedTuple):
    path: str
    headers: dict
    body: bytes
    at: float


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        site.seen.append(Seen(self.path, dict(self.headers), body, time.monotonic()))
        service = SERVICES.get((self.command, url.path))
        if url.path in site.pages:
            status, content, headers = site.pages[url.path]
            if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
                status, content = 304, b""
        elif service:
            (status, content), headers = service(self, dict(parse_qsl(url.query)), body), {}
        else:
            status, content, headers = 404, b"", {}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def arxiv(self, query, _):
        times = [seen.at for seen in self.server.seen if seen.path.startswith("/api/query")]
        if len(times) > 1 and times[-1] - times[-2] < 3:
            return 429, b"Rate exceeded."
        is_valid = re.fullmatch(r"all:\w+( AND all:\w+)*", query.pop("search_query", ""))
        count = int(query.pop("max_results", 10))
        if not is_valid or query:
            return 400, b""
        entries = "".join(
            f"<entry><id>http://arxiv.org/abs/2101.0000{n}v1</id><title>{escape(p.title)}</title>"
            f"<summary>\n  {escape(p.abstract or '')}\n</summary>"
            + f'<link title="pdf" href="{p.pdf}" rel="related"/>' * bool(p.pdf)
            + "</entry>"
            for n, p in enumerate(self.server.papers["arxiv"][:count])
        )
        return 200, f'<feed xmlns="http://www.w3.org/2005/Atom">{entries}</feed>'.encode()

    def elicit(self, _, body):
        if self.headers["Authorization"] != f"Bearer {ELICIT_KEY}":
            return 401, {"error": "unauthorized"}
        asked = json.loads(body)
        if self.headers["Content-Type"] != "application/json" or {*asked} != {
            "query",
            "maxResults",
        }:
            return 400, {"error": "invalid_request"}
        papers = [
            {"title": p.title, "abstract": p.abstract, "urls": p.pdf and [p.pdf]}
            for p in self.server.papers["elicit"][: asked["maxResults"]]
        ]
        return 200, {"papers": [{k: v for k, v in paper.items() if v} for paper in papers]}

    def openalex(self, query, _):
        if query.pop("api_key", OPENALEX_KEY) != OPENALEX_KEY:
            return 401, {"error": "Invalid or missing API key"}
        if {*query} != {"search", "per_page"}:
            return 400, {"error": "Invalid query parameters error."}
        works = [
            {
                "id": f"https://openalex.org/W{n}",
                "doi": None,
                "title": p.title,
                "abstract_inverted_index": p.abstract and _inverted(p.abstract),
                "best_oa_location": p.pdf and {"pdf_url": p.pdf},
            }
            for n, p in enumerate(self.server.papers["openalex"][: int(query["per_page"])])
        ]
        return 200, {"meta": {"count": len(works)}, "results": works}


SERVICES = {
    ("GET", "/api/query"): Handler.arxiv,
    ("POST", "/api/v2/search/papers"): Handler.elicit,
    ("GET", "/works"): Handler.openalex,
}


def _inverted(text):
    words = text.split()
    return {word: [n for n, w in enumerate(words) if w == word] for word in sorted(words)}


@contextmanager
def serving(address="127.0.0.1", port=0, tls=None):
    with ThreadingHTTPServer((address, port), Handler) as site:
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
        site.pages, site.seen = {}, []
        site.papers = {"arxiv": [], "elicit": [], "openalex": []}
        site.url = f"http://{address}:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            yield site
        finally:
            site.shutdown()


def page(content, **headers):
    return 200, content.encode() if isinstance(content, str) else content, headers


def redirect(url):
    return 302, b"", {"Location": url}


def pdf(*pages, trailer=""):
    """With no table of offsets, which every reader can rebuild."""
    kids = " ".join(f"{10 + 2 * n} 0 R" for n in range(len(pages)))
    objects = {
        1: "<</Type/Catalog/Pages 2 0 R>>",
        2: f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}/MediaBox[0 0 900 900]>>",
        3: "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    }
    for n, text in enumerate(pages):
        drawn = f"BT /F 9 Tf 9 800 Td ({text}) Tj ET" if text else "0 0 900 900 re f"
        fonts = "/Resources<</Font<</F 3 0 R>>>>"
        objects[10 + 2 * n] = f"<</Type/Page/Parent 2 0 R/Contents {11 + 2 * n} 0 R{fonts}>>"
        objects[11 + 2 * n] = f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream"
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in objects.items())
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF\n".encode()
