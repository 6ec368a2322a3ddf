"""The manifests, as kustomize builds them."""

import json
import re
from pathlib import Path

import pytest
import yaml

from patchmesh.local.protocol import ORCHESTRATOR
from patchmesh_domain.settings.flows import AGENT_ROLES, ROLES
from tests.deploy.files import DEPLOY, program, roles_of, run

KEDA = """\
import json, sys
from cloudcoil.models.keda.v1alpha1 import ScaledObject
for each in json.load(sys.stdin):
    print(ScaledObject.model_validate(each, extra="forbid").spec.scale_target_ref.name)
"""


@pytest.fixture(scope="module")
def built():
    return list(yaml.safe_load_all(run("kustomize", "build", DEPLOY)))


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def pods(objects):
    """Those of patchmesh itself."""
    found = {n: d["spec"]["template"] for n, d in of_kind(objects, "Deployment").items()}
    return {name: pod for name, pod in found.items() if container(pod)["name"] == "patchmesh"}


def container(pod):
    [only] = pod["spec"]["containers"]
    return only


def test_every_role_is_served_and_scales_on_its_own_queue():
    objects = list(yaml.safe_load_all((DEPLOY / "kubernetes/roles.yaml").read_text()))
    served = {name: roles_of(container(pod)["args"]) for name, pod in pods(objects).items()}
    assert sorted(r for roles in served.values() for r in roles) == sorted([ORCHESTRATOR, *ROLES])
    watched = {}
    for name, scaler in of_kind(objects, "ScaledObject").items():
        [trigger] = scaler["spec"]["triggers"]
        query = r'max\(patchmesh_queue_depth\{role(?:="([\w-]+)"|=~"(.+)")\}\)'
        one, several = re.fullmatch(query, trigger["metadata"]["query"]).groups()
        watched[name] = (one or several).split("|")
    assert watched == served


def test_the_schemas_accept_them(built, tmp_path):
    core = [each for each in built if each["kind"] != "ScaledObject"]
    (tmp_path / "core.yaml").write_text(yaml.safe_dump_all(core))
    said = run("kubernetes-validate", "--strict", "-k", "1.34", tmp_path / "core.yaml")
    assert len(re.findall("^INFO .* passed", said, re.MULTILINE)) == len(core), said

    python = Path(program("kubernetes-validate")).with_name("python")
    scalers = of_kind(built, "ScaledObject")
    targets = run(python, "-c", KEDA, input=json.dumps([*scalers.values()])).split()
    assert targets == [*scalers]
    assert {*targets, "serve"} == set(pods(built))


def test_they_hand_out_secrets_and_rights_as_compose_does(built, clone):
    ours = pods(built)
    entries = [entry for pod in ours.values() for entry in container(pod)["env"]]
    keys = {entry["valueFrom"]["secretKeyRef"]["key"] for entry in entries}
    clone.make_secrets(**{key: key for key in keys})
    services = clone.services()
    scraped = of_kind(built, "Service")["mesh"]["spec"]["selector"]
    for name, pod in ours.items():
        own, service = container(pod), services[name]
        given = {e["name"]: e["valueFrom"]["secretKeyRef"]["key"] for e in own["env"]}
        assert {
            k: v for k, v in service["environment"].items() if v in keys
        }.items() <= given.items()
        assert ("PATCHMESH_TOKEN" in given) == (name == "serve")
        sandboxes = bool({*roles_of(own["args"])} & {*AGENT_ROLES, "executor"})
        assert ("OPENAI_API_KEY" in given) == ("OPENAI_API_KEY" in service["environment"])
        assert any("secretRef" in source for source in own["envFrom"]) == sandboxes
        assert ("procMount" in own["securityContext"]) == sandboxes
        assert pod["spec"].get("hostUsers", True) != sandboxes
        assert own["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert own["image"].startswith("registry.example.com/")
        assert pod["metadata"]["labels"]["app"] == name
        assert (scraped.items() <= pod["metadata"]["labels"].items()) == (name != "serve")
        port = own["readinessProbe"]["httpGet"]["port"]
        assert service["healthcheck"]["test"][-1].endswith(f":{port}/readyz")
