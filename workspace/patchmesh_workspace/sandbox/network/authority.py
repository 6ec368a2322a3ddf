"""A temporary certificate authority, used to terminate TLS for private registries."""

import os
import ssl
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


def certify(hosts: Iterable[str]) -> tuple[str, ssl.SSLContext]:
    """Return a new authority's PEM certificate, and a server context for `hosts` that it signed.

    The authority's key signs only these two certificates, and is then discarded.
    """
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = _name(f"patchmesh authority {os.urandom(4).hex()}")
    now = datetime.now(UTC)

    def builder(subject: x509.Name, holder: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        public, serial = holder.public_key(), x509.random_serial_number()
        start, end = now - timedelta(days=1), now + timedelta(days=7)
        signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        return (
            x509.CertificateBuilder(issuer, subject, public, serial, start, end)
            .add_extension(x509.BasicConstraints(holder is signer, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(signed_by, critical=False)
        )

    root = builder(issuer, signer).add_extension(_SIGNS_CERTIFICATES, critical=True)
    leaf = (
        builder(_name("patchmesh gateway"), key)
        .add_extension(x509.SubjectAlternativeName(map(_subject_alt_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    )
    root_pem, leaf_pem = (c.sign(signer, SHA256()).public_bytes(Encoding.PEM) for c in (root, leaf))
    return root_pem.decode(), _server_context(leaf_pem, key)


def _server_context(certificate: bytes, key: ec.EllipticCurvePrivateKey) -> ssl.SSLContext:
    """Return a server context. `ssl` loads keys only from files, so the key is encrypted."""
    password = os.urandom(32).hex().encode()
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(certificate + secret)
        context.load_cert_chain(file.name, password=password)
    return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _subject_alt_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
