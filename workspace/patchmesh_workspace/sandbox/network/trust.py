"""The certificate authorities that the user trusts."""

import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings

_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    ssl.get_default_verify_paths().openssl_cafile,
)
# Only these blocks are taken, since a PEM file may hold a private key too.
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def trusted_certificates(settings: RegistrySettings) -> list[str]:
    """Return the PEM certificates of the system and of the CA bundles that the user configured."""
    paths = [*map(Path, _SYSTEM), *settings.ca_files]
    paths += [settings.path(name, Path()) for name in settings.ca_variables]
    for folder in filter(None, settings.environment.get("SSL_CERT_DIR", "").split(":")):
        paths += sorted(Path(folder).glob("*.[0-9]"))
    texts = map(settings.read, dict.fromkeys(paths))
    return list(dict.fromkeys(pem for text in texts for pem in _CERTIFICATE.findall(text)))


def verifying_context(certificates: Iterable[str]) -> ssl.SSLContext:
    """Return a TLS client context that trusts the certificates. Invalid ones are skipped."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    for certificate in certificates:
        with suppress(ssl.SSLError):
            context.load_verify_locations(cadata=certificate)
    return context
