"""Reading the user's documents, and where a URL may lead."""

import gzip

import pytest

from patchmesh.submission.documents import as_uploads, read_docs
from patchmesh_agents.knowledge.cache import Cache
from patchmesh_agents.knowledge.download import Unreachable, download
from patchmesh_agents.knowledge.formats import MAX_BYTES, text_of
from patchmesh_agents.knowledge.pages import read_page
from patchmesh_agents.knowledge.passages import cite, rank, split, terms_of
from patchmesh_agents.knowledge.queries import only_words
from patchmesh_domain.agent.knowledge import Package, SubmittedDocument, Upload, packages_named
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.parsing import parse
from patchmesh_domain.settings.schema import OperatorSettings
from patchmesh_network import addresses
from patchmesh_workspace.sandbox.network.authority import certify
from tests.agents.knowledge.web import PUBLIC, page, pdf, redirect, serving

LOCKED = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<00><00>]"
HTML = """<!DOCTYPE html><meta charset="windows-1252"><title>T</title><script>spy()</script>
<nav>Home | About</nav><h1>Caf\xe9 <em>rules</em><a class="headerlink">#</a></h1>
<p>Use <code>a &lt; b</code>,
always.<p hidden>unseen<ul><li><p>One</p><li>Two</ul><pre># kept
    as it is</pre><table><tr><th>Code<th>Means<tr><td><p>429<td>Wait</table>"""


async def test_html_keeps_its_structure_and_loses_scripts_navigation_and_hidden_text():
    assert await text_of(HTML.encode("cp1252"), "a") == (
        "# Café rules\n\nUse a < b, always.\n\n- One\n- Two\n\n```\n# kept\n    as it is\n```\n\n"
        "| Code | Means |\n| 429 | Wait |"
    )


async def test_long_lists_and_deep_nesting_are_converted():
    html = f"<html>{'<div>' * 600}<dl><dd><h2>Deep</h2></dl>{'</div>' * 600}<ol>{'<li>x' * 20_000}"
    assert await text_of(html.encode(), "a") == "## Deep\n" + "\n- x" * 20_000


def test_headings_beyond_the_limit_lose_no_text():
    passages = split("# a\n" * 51_000)
    assert sum(passage.level for passage in passages) == 50_000
    assert sum(passage.text.count("a") for passage in passages) == 51_000


async def test_a_pdf_is_cited_by_its_pages():
    text = await text_of(pdf("Slugs are short.", "Digits always stay."), "a.pdf")
    best = rank(split(text), terms_of("What about digits?"))[0].passage
    assert (cite(best), best.text) == ("[§2 Page 2]", "###### Page 2\n\nDigits always stay.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_text_reads_the_same_however_it_was_saved(encoding):
    assert await text_of("# Né\r\n\r\nText\r\n".encode(encoding), "A.MD") == "# Né\n\nText"


def test_a_comment_in_a_code_block_is_no_heading_and_text_without_spaces_is_found():
    passages = split("Intro\n=====\n```sh\n# not one\n```\n## 依存\nパッケージの依存関係\n")
    assert [passage.heading for passage in passages] == ["Intro", "依存"]
    assert [match.passage.number for match in rank(passages, terms_of("依存関係とは"))] == [2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ("folder", "is a folder"),
        ("huge", "larger than 50 MB"),
        (b" \n", "has no text"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00", "not PDF, HTML, Markdown or text"),
        (b"caf\xe9 au lait", "not UTF-8"),
        (b"%PDF-1.4\nnonsense", "is damaged"),
        (pdf("", ""), "it may be a scan"),
        (pdf("A well-kept secret.", trailer=LOCKED), "is encrypted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_doc_is_refused(tmp_path, content, message):
    path = tmp_path / "spec"
    if content == "folder":
        path.mkdir()
    elif content == "huge":
        with path.open("wb") as file:
            file.truncate(MAX_BYTES + 1)
    elif content:
        path.write_bytes(content)
    with pytest.raises(UsageError, match=f"spec.*{message}"):
        await read_docs(path, remote=False)


async def test_a_remote_caller_never_gets_a_file_of_the_server(tmp_path, monkeypatch, intranet):
    (tmp_path / "mine.md").write_text("private")
    monkeypatch.chdir(tmp_path)
    given = await read_docs(["./mine.md", intranet.url], remote=True)
    assert given == (
        SubmittedDocument("./mine.md", path="mine.md"),
        SubmittedDocument(intranet.url, url=intranet.url),
    )
    login = intranet.url.replace("//", "//ada:pw@")
    for doc in (f"{tmp_path}/mine.md", "a/../../mine.md", f"file://{tmp_path}/mine.md", login):
        with pytest.raises(UsageError):
            await read_docs(doc, remote=True)
    assert not intranet.seen


async def test_what_a_client_has_read_arrives_the_same_as_an_upload(intranet):
    given = [Upload("a.html", HTML), Upload("b.pdf", base64=pdf("Digits stay.")), intranet.url]
    with pytest.raises(UsageError, match="is missing"):
        await read_docs(intranet.url, remote=False)
    intranet.pages["/"] = 503, b"", {}
    docs = await read_docs(given, remote=False)
    assert "Café" in docs[0].text
    assert docs[2].problem == "it answered with status 503"
    assert await read_docs(as_uploads(docs), remote=True) == docs


async def test_the_users_own_url_may_be_private_and_its_secrets_stay_here(intranet, internet, home):
    intranet.pages = {
        "/wiki": redirect("/new"),
        "/new": page("Ours"),
        "/out": redirect(internet.url),
    }
    internet.pages["/"] = page("Theirs")
    login = intranet.url.replace("//", "//ada:pw@")
    docs = await read_docs([f"{login}/wiki?token=t", f"{login}/out"], remote=False)
    assert docs == (
        SubmittedDocument(f"{intranet.url}/wiki", "Ours"),
        SubmittedDocument(f"{intranet.url}/out", "Theirs"),
    )
    assert intranet.seen[1].headers["Authorization"] == "Basic YWRhOnB3"
    assert "Authorization" not in internet.seen[0].headers
    with pytest.raises(Unreachable, match="private"):
        await read_page(f"{login}/wiki?token=t", {}, Cache(home))


async def test_any_other_url_reaches_no_private_address(intranet, internet, home):
    port = intranet.server_port
    hosts = ("127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]")
    private = [f"http://{host}:{port}/" for host in hosts]
    internet.pages = {f"/{n}": redirect(url) for n, url in enumerate(private)}
    for url in [*private, *(internet.url + path for path in internet.pages)]:
        with pytest.raises(Unreachable, match="local or private"):
            await read_page(url, {}, Cache(home))
    (typed,) = await read_docs(f"{internet.url}/0", remote=False)
    assert "local or private" in typed.problem
    assert not intranet.seen


async def test_the_address_that_was_checked_is_the_one_connected_to(
    intranet, internet, home, monkeypatch
):
    async def resolve(host, port):
        return [PUBLIC]

    monkeypatch.setattr(addresses, "resolve", resolve)
    url = f"http://localhost:{intranet.server_port}"  # a second lookup would lead there
    with serving(PUBLIC, intranet.server_port) as public:
        public.pages["/"] = page("Public")
        assert await read_page(url, {}, Cache(home)) == "Public"
    assert not intranet.seen


async def test_a_page_is_cached_until_it_changes(internet, home):
    async def read(path):
        return await read_page(internet.url + path, {}, Cache(home))

    internet.pages = {"/plain": page("One"), "/tagged": page("One", ETag='"1"')}
    assert [await read(path) for path in [*internet.pages] * 2] == ["One"] * 4
    assert [seen.headers.get("If-None-Match") for seen in internet.seen] == [None, None, '"1"']
    internet.pages["/tagged"] = page(b"Tw\xf6", **{"Content-Type": "text/plain; charset=latin-1"})
    assert await read("/tagged") == "Twö"
    internet.pages["/loop"] = redirect("/loop")
    with pytest.raises(Unreachable, match="redirects too often"):
        await read("/loop")


async def test_a_download_unpacks_no_more_than_its_limit(intranet):
    intranet.pages["/"] = page(gzip.compress(b"a" * 5000), **{"Content-Encoding": "gzip"})
    assert (await download(intranet.url, {}, limit=9000, trusted=True)).body == b"a" * 5000
    assert (await download(intranet.url, {}, limit=10, trusted=True)).body == b"a" * 11


async def test_a_download_takes_the_users_proxy_and_authorities(intranet, tmp_path):
    intranet.pages["/a"] = page("Hello")
    proxied = await download(
        "http://wiki.test/a", {"http_proxy": intranet.url}, limit=9, trusted=True
    )
    assert (proxied.body, intranet.seen[0].path) == (b"Hello", "http://wiki.test/a")
    authority, context = certify(["localhost"])
    (tmp_path / "company.pem").write_text(authority)
    with serving(tls=context) as site:
        site.pages, url = intranet.pages, f"https://localhost:{site.server_port}/a"
        with pytest.raises(Unreachable, match="certificate"):
            await download(url, {}, limit=9, trusted=True)
        trusting = {"SSL_CERT_FILE": str(tmp_path / "company.pem")}
        assert (await download(url, trusting, limit=9, trusted=True)).body == b"Hello"


def test_only_plain_words_are_search_terms():
    task = "Speed up `FuzzyLedger`:\n```\nfor row in secret_rows: yield row\n```"
    plain = ["Approximate string matching", "sha-256 collisions", "théorie des graphes", "k-d tree"]
    code = [
        *("def match(a, b):", "ledger.match", "secret_rows", "fuzzyLedger", "fuzzyledger speed"),
        *("for row in secret rows", "x = 1", "a\nb", "9f86d081884c7d65", "word " * 9, ""),
    ]
    assert only_words([*code, *plain], task) == [query.lower() for query in plain]


def test_a_task_names_a_package_as_people_write_it():
    names = ("PyYAML", "python-dateutil", "@tanstack/react-query", "@babel/core", "zod", "chart.js")
    packages = [Package("any", name) for name in names]

    def named(text):
        return [package.name for package in packages_named(text, packages)]

    assert named("Call yaml.safe_load, then dateutil.") == ["PyYAML", "python-dateutil"]
    assert named("(`zod/v4`), React-Query and Chart.js.") == [names[2], "zod", "chart.js"]
    assert named("The core of the zodiac chart") == []


@pytest.mark.parametrize("line", ['sources = ["bing"]', 'urls.arxiv = "https://ada:pw@a.example"'])
def test_an_unknown_source_or_a_url_with_a_key_is_refused(line):
    with pytest.raises(UsageError, match="knowledge"):
        parse(f"[knowledge]\n{line}".encode(), OperatorSettings, "config.toml")
