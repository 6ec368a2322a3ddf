"""A fake model server that follows a script. It uses HTTP, so the real SDKs can call it."""

from patchmesh_models.scripted.request import Request
from patchmesh_models.scripted.script import Answer, Call, Fail, Say, Script, by_role
from patchmesh_models.scripted.server import ScriptedModel

__all__ = ["Answer", "Call", "Fail", "Request", "Say", "Script", "ScriptedModel", "by_role"]
