"""Resolves the settings that apply on this machine, for commands that have no project."""

import os

from patchmesh.home import find_home
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import ProjectSettings, Settings
from patchmesh_domain.settings.submission import Submission
from patchmesh_workspace.system.user_files import operator_settings


def machine_settings(submission: Submission | None = None) -> Settings:
    """Combine a submission's options, the PATCHMESH_* variables and the operator's config.toml."""
    flags = (submission or Submission()).with_defaults(os.environ).flags()
    return resolve(flags, ProjectSettings(), operator_settings(find_home()))
