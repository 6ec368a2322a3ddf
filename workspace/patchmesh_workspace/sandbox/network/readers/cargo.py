"""The settings of Cargo."""

import re

from patchmesh_workspace.sandbox.network.survey import RegistrySettings, variable_name


def read_cargo(survey: RegistrySettings) -> None:
    home = survey.path("CARGO_HOME", survey.home / ".cargo")
    settings: dict[str, str] = {}
    for file in ("config.toml", "config", "credentials.toml", "credentials"):
        found = survey.toml(home / file)
        for name, table in found.get("registries", {}).items():
            for key, value in table.items():
                settings[variable_name(f"cargo_registries_{name}_{key}")] = value
        if cainfo := found.get("http", {}).get("cainfo"):
            survey.ca_files.append(survey.expand(cainfo))
    settings |= survey.environment
    for variable, index in settings.items():
        if not (named := re.fullmatch(r"(CARGO_REGISTRIES_\w+)_INDEX", variable)):
            continue
        token = settings.get(f"{named[1]}_TOKEN")
        protocol = "sparse+" if index.startswith("sparse+") else ""
        if url := survey.register(index.removeprefix(protocol), token, "index" if protocol else ""):
            survey.variables[variable] = protocol + url
            if token:
                # Cargo will not ask a private registry for anything unless it has some token.
                survey.variables[f"{named[1]}_TOKEN"] = "added-by-the-gateway"
                survey.variables[f"{named[1]}_CREDENTIAL_PROVIDER"] = "cargo:token"
