"""The gateway's decisions, and how it reads the user's settings. Nothing here connects."""

import tomllib
from ipaddress import ip_address
from pathlib import Path

import pytest

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_network.addresses import belongs_to_this_machine, is_local
from patchmesh_workspace.ecosystems.catalog import merge
from patchmesh_workspace.sandbox.network.gateway import _prepare
from patchmesh_workspace.sandbox.network.registries import Registry, authorization_for
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.routes import Upstream
from patchmesh_workspace.sandbox.network.urls import basic, parse_url

HOST = "pkgs.example.com"
URL = f"https://{HOST}/team"
ADA = basic("ada", "s3cret")
LOCAL = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1
    100.64.0.1 100.127.255.255 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 ff02::1
    ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::192.168.0.1 64:ff9b:1::1 2002:7f00:1:: 2002:a00:1::1
"""
INTERNET = """
    203.0.113.7 198.51.100.1 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7
    64:ff9b::203.0.113.7 2002:cb00:7107::
"""


def test_local_and_private_addresses_are_told_from_the_internet():
    addresses = (LOCAL + INTERNET).split()
    assert [a for a in addresses if is_local(ip_address(a), lambda _: False)] == LOCAL.split()


@pytest.mark.parametrize("address", ["203.0.113.7", "::ffff:203.0.113.7", "2002:cb00:7107::"])
def test_the_machines_own_public_address_is_local_in_every_form(address):
    assert is_local(ip_address(address), lambda form: str(form) == "203.0.113.7")


def test_the_kernel_says_which_addresses_are_its_own():
    assert belongs_to_this_machine(ip_address("127.0.0.1"))
    assert not belongs_to_this_machine(ip_address("2001:db8::1"))


def login_for(registries, url, method="GET"):
    return authorization_for(registries, method, parse_url(url).origin, "/" + url.split("/", 3)[3])


def test_credentials_go_with_reads_under_the_registrys_path():
    origin = parse_url(URL).origin
    registries = [Registry(origin, "/team/", "outer"), Registry(origin, "/team/in/", "inner")]
    for path in ("", "/a?b=c", "/@acme%2flib", "/auth/-/auth-1.0.0.tgz", "/inside"):
        assert login_for(registries, URL + path) == "outer", path
    assert login_for(registries, f"{URL}/in/a", "HEAD") == "inner"
    for path in ("mate", "/../x", "/%2e%2e/x", "/%252e%252e/x", "/a%2f..%2f..", "/..;/", "/a\\b"):
        assert login_for(registries, URL + path) is None, path
    for path in ("/-/npm/v1/tokens", "/npm/local/auth/acme", "/a?_method=DELETE"):
        assert login_for(registries, URL + path) is None, path
    for url in (f"http://{HOST}:443/team", f"https://{HOST}:8443/team", "https://example.com/team"):
        assert login_for(registries, url) is None, url
    assert login_for(registries, URL, "PUT") is None


@pytest.fixture
def read(tmp_path):
    def read(settings):
        """Names with a slash are files in the user's home, and the others are variables."""
        environment = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "system")}
        for name, value in settings.items():
            if "/" in name:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(value)
            else:
                environment[name] = value
        parsed = RegistrySettings(environment, Path("/inside"))
        proxy = _prepare(merge(lambda e: e.registry_readers), parsed, tmp_path / "out", None)
        variables = parsed.variables
        files = [
            path.read_text("latin-1") for path in (tmp_path / "out").rglob("*") if path.is_file()
        ]
        return proxy.registries, variables, "\n".join([*variables.values(), *files])

    return read


WITH_LOGIN = f"https://ada:s3cret@{HOST}/team"
UV_LOGIN = {"UV_INDEX_MY_TEAM_USERNAME": "ada", "UV_INDEX_MY_TEAM_PASSWORD": "s3cret"}
NPM_SCOPE = f"@acme:registry={URL}/\n//{HOST}/team/"
COMPOSER = f'{{"type": "composer", "url": "{WITH_LOGIN}"}}'
SETTINGS = {
    "pip": (ADA, {".config/pip/pip.conf": f"[install]\nextra-index-url=\n {WITH_LOGIN}/simple"}),
    "netrc": (ADA, {"PIP_INDEX_URL": URL, "./.netrc": f"machine {HOST} login ada password s3cret"}),
    "uv": (ADA, {"UV_INDEX": f"my-team={URL}/simple", **UV_LOGIN}),
    "uv.toml": (ADA, {".config/uv/uv.toml": f"[[index]]\nname='my-team'\nurl='{URL}'", **UV_LOGIN}),
    "uv.toml for pip": (ADA, {".config/uv/uv.toml": f"[pip]\nindex-url='{WITH_LOGIN}'"}),
    "poetry": (
        ADA,
        {
            "POETRY_REPOSITORIES_TEAM_URL": f"{URL}/simple/",
            "POETRY_HTTP_BASIC_TEAM_USERNAME": "ada",
            "POETRY_HTTP_BASIC_TEAM_PASSWORD": "s3cret",
        },
    ),
    "npm": (ADA, {"NPM_CONFIG_REGISTRY": WITH_LOGIN}),
    "npm token": ("Bearer s3cret", {"./.npmrc": NPM_SCOPE + ":_authToken=${T} ;x", "T": "s3cret"}),
    "npm password": (
        ADA,
        {"./.npmrc": f'{NPM_SCOPE}:username=ada\n//{HOST}/team/:_password="czNjcmV0"'},
    ),
    "yarn": (ADA, {"./.yarnrc.yml": f"npmRegistryServer: {URL}\nnpmAuthIdent: ada:s3cret"}),
    "corepack": ("Bearer s3cret", {"COREPACK_NPM_REGISTRY": URL, "COREPACK_NPM_TOKEN": "s3cret"}),
    "maven": (
        ADA,
        {
            ".m2/settings.xml": f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
                <mirrors><mirror><id>t</id><url>{URL}</url><mirrorOf>*</mirrorOf></mirror></mirrors>
                <servers><server><id>t</id><username>ada</username>
                <password>${{env.T}}</password></server></servers>
                <profiles><profile><properties><token>s3cret</token></properties></profile></profiles>
                </settings>""",
            "T": "s3cret",
        },
    ),
    "gradle": (
        ADA,
        {".gradle/gradle.properties": f"aUrl={URL}\naUsername=ada\naPassword=s3cret\nkey=s3cret"},
    ),
    "bundler": (ADA, {".bundle/config": f"BUNDLE_MIRROR__HTTPS://GEMS__EXAMPLE/: {WITH_LOGIN}"}),
    "composer": (
        ADA,
        {".composer/config.json": f'{{"repositories": [{COMPOSER}]}}'},
    ),
    "conda": (ADA, {"./.condarc": f"channels: [conda-forge, '{WITH_LOGIN}']"}),
    "go": (ADA, {".config/go/env": f"GOPROXY={WITH_LOGIN}|direct"}),
    "cargo": (
        "s3cret",
        {
            ".cargo/config.toml": f"[registries.my-team]\nindex='sparse+{URL}/index/'",
            ".cargo/credentials.toml": "[registries.my-team]\ntoken='s3cret'",
        },
    ),
}


@pytest.mark.parametrize("tool", SETTINGS)
def test_the_sandbox_gets_the_url_and_the_gateway_the_login(read, tool):
    login, settings = SETTINGS[tool]
    registries, _, visible = read(settings)
    assert login_for(registries, f"{URL}/files/a") == login
    assert login_for(registries, f"https://{HOST}/other") is None
    assert URL in visible
    for secret in ("s3cret", "czNjcmV0", ADA.split()[1]):
        assert secret not in visible


def test_netrc_opens_no_host_and_its_default_goes_nowhere(read):
    netrc = "machine git.example.com login a password b\ndefault login c password d"
    registries, _, _ = read({"./.netrc": netrc, "PIP_INDEX_URL": URL})
    assert "git.example.com" not in {registry.origin.host for registry in registries}
    assert login_for(registries, URL) is None


def test_an_npm_token_serves_a_registry_that_only_the_repository_names(read):
    registries, _, _ = read({"./.npmrc": f"//{HOST}/team/:_authToken=s3cret"})
    assert login_for(registries, f"{URL}/a") == "Bearer s3cret"
    assert login_for(registries, f"http://{HOST}/team/a") is None


def test_harmless_settings_pass_and_nothing_else(read):
    settings = {"COREPACK_INTEGRITY_KEYS": "", "GOPRIVATE": "example.com", "UV_PUBLISH_TOKEN": "x"}
    _, variables, visible = read({**settings, "./.npmrc": "legacy-peer-deps=true\nkey=s3cret"})
    assert settings.keys() - variables.keys() == {"UV_PUBLISH_TOKEN"}
    assert "legacy-peer-deps=true" in visible
    assert "s3cret" not in visible


def test_indexes_on_the_users_disk_are_left_out(read, tmp_path):
    uv = f"find-links=['/wheels']\n[[index]]\nurl='/index'\n[[index]]\nurl='{URL}'\ndefault=true"
    settings = {"PIP_FIND_LINKS": f"/wheels {URL}", "UV_INDEX": "file:///index"}
    settings |= {
        "GOPROXY": "file:///modules,http://localhost:3000|direct",
        ".config/uv/uv.toml": uv,
    }
    _, variables, _ = read(settings)
    assert variables["PIP_FIND_LINKS"] == URL
    assert variables["GOPROXY"] == "http://localhost.:3000|direct"
    assert "UV_INDEX" not in variables
    written = tomllib.loads((tmp_path / "out/uv/uv.toml").read_text())
    assert written == {"pip": {}, "index": [{"url": URL, "default": True}]}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({".pip/pip.conf": f"index-url={WITH_LOGIN}"}, "pip"),
        ({"UV_INDEX": f"https://ada:s3cret/x@{HOST}"}, "uv"),
        ({".cargo/credentials.toml": "token = s3cret"}, "credentials.toml"),
        ({"HTTPS_PROXY": f"socks5://ada:s3cret@{HOST}"}, "https_proxy"),
    ],
)
def test_a_broken_setting_is_named_but_not_quoted(read, settings, named):
    with pytest.raises(EnvironmentProblem, match=named) as raised:
        read(settings)
    assert "s3cret" not in str(raised.value)


def test_no_proxy_takes_domains_ports_and_ranges():
    exceptions = ".corp.example.com, example.org:8443,10.0.0.0/8"
    upstream = Upstream(
        RegistrySettings({"HTTPS_PROXY": "proxy:3128", "NO_PROXY": exceptions}, Path())
    )
    direct = ["a.corp.example.com", "corp.example.com", "example.org:8443", "10.1.1.1", "localhost"]
    hosts = [*direct, "notcorp.example.com", "example.org", "203.0.113.7"]
    assert [h for h in hosts if not upstream.proxy_for(parse_url(f"https://{h}").origin)] == direct
