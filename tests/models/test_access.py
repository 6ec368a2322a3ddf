import subprocess
import sys

import pytest

from patchmesh_domain.errors import UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings import schema as settings
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.provider import load_provider

LOCAL = {"OPENAI_BASE_URL": "http://127.0.0.1:8080/v1"}


@pytest.mark.parametrize(
    ("env", "model", "tier", "chosen"),
    [
        ({"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "b"}, None, "cheap", "claude-haiku-5-5"),
        ({"ANTHROPIC_PROFILE": "work"}, None, "strong", "claude-sonnet-5-6"),
        ({"ANTHROPIC_API_KEY": " ", "OPENAI_API_KEY": "b"}, None, "strong", "gpt-6.2-sol"),
        (LOCAL, "openai-chat:qwen3:8b", "strong", "qwen3:8b"),
    ],
)
def test_the_model_follows_the_keys(env, model, tier, chosen):
    assert ProviderCredentials.from_env(env).choose(model, tier).partition(":")[2] == chosen


@pytest.mark.parametrize(
    ("env", "model", "advice"),
    [
        ({}, None, "ANTHROPIC_API_KEY or OPENAI_API_KEY.*OPENAI_BASE_URL=.*openai-chat:NAME"),
        (LOCAL, None, "--model openai-chat:NAME"),
        (LOCAL, "anthropic:claude-sonnet-5-6", "needs ANTHROPIC_API_KEY"),
        (LOCAL, "opnai:x", "nearest known one is 'openai'"),
    ],
)
def test_with_no_way_to_a_model_one_line_says_what_to_set(env, model, advice):
    with pytest.raises(UsageError, match=advice) as caught:
        ProviderCredentials.from_env(env).choose(model, "strong")
    assert "\n" not in str(caught.value)


def test_secrets_are_hidden_and_other_variables_left_behind():
    env = {
        "ANTHROPIC_API_KEY": "sk-secret-1",
        "ANTHROPIC_CUSTOM_HEADERS": "x-gateway: Bearer secret-two",
        "OPENAI_BASE_URL": "https://me:secret-three@gateway.example/v1",
    }
    access = ProviderCredentials.from_env(env | {"HOME": "/home/me"})
    assert access.variables == env
    assert "secret" not in repr(access) + redact(str(env), access.variables)
    assert "gateway.example" in redact(str(env), access.variables)


def test_every_variable_of_a_provider_is_kept_out_of_sandboxes():
    for name, row in settings.PROVIDERS.items():
        assert all(
            each.startswith(row.key_prefixes) for each in load_provider(name).variables.names
        )


def test_only_the_client_loads_heavy_libraries():
    code = (
        "import sys; from patchmesh_models import access, conversation, prices, retries, scripted;"
        "print(sys.modules.keys() & {'anthropic', 'openai', 'httpx2', 'genai_prices'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
