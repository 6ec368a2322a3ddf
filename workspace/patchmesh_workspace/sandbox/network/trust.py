"""The certificate authorities that the user trusts."""

import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from patchmesh_workspace.sandbox.network.survey import RegistrySettings

_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    ssl.get_default_verify_paths().openssl_cafile,
)
# Only these blocks are taken, since a PEM file may hold a private key too.
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def trusted_certificates(survey: RegistrySettings) -> list[str]:
    paths = [*map(Path, _SYSTEM), *survey.ca_files]
    paths += [survey.path(name, Path()) for name in survey.ca_variables]
    for folder in filter(None, survey.environment.get("SSL_CERT_DIR", "").split(":")):
        paths += sorted(Path(folder).glob("*.[0-9]"))
    texts = map(survey.read, dict.fromkeys(paths))
    return list(dict.fromkeys(found for text in texts for found in _CERTIFICATE.findall(text)))


def verifying_context(certificates: Iterable[str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    for certificate in certificates:
        with suppress(ssl.SSLError):
            context.load_verify_locations(cadata=certificate)
    return context
