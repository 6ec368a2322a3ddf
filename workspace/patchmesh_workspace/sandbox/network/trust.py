"""The certificate authorities that the user trusts."""

import hashlib
import re
import ssl
import struct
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


def java_trust_store(certificates: Iterable[str]) -> bytes:
    """Return PEM certificates as a JKS file, which every version of Java reads with no password."""
    entries = []
    for number, certificate in enumerate(certificates):
        with suppress(ValueError):
            der = ssl.PEM_cert_to_DER_cert(certificate)
            # The tag of a trusted certificate, its alias, its date, its type and its length.
            head = struct.pack(">IH8sQH5sI", 2, 8, b"%08d" % number, 0, 5, b"X.509", len(der))
            entries.append(head + der)
    content = struct.pack(">III", 0xFEEDFEED, 2, len(entries)) + b"".join(entries)
    # The format's checksum, under the customary password, for tools that supply that.
    salted = "changeit".encode("utf-16-be") + b"Mighty Aphrodite" + content
    return content + hashlib.sha1(salted, usedforsecurity=False).digest()
