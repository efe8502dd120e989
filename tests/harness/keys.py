"""Throw-away certificates and keys."""

import atexit
import datetime
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Optional, Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM
NS_CERT_TYPE = x509.ObjectIdentifier("2.16.840.1.113730.1.1")


def _day(offset: int) -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=offset)


def _extensions(role: str) -> list[x509.ExtensionType]:
    authority = role == "ca"
    extensions: list[x509.ExtensionType] = [
        x509.BasicConstraints(ca=authority, path_length=None),
        x509.KeyUsage(digital_signature=not authority, key_encipherment=role == "server",
                      key_cert_sign=authority, crl_sign=authority, content_commitment=False,
                      data_encipherment=False, key_agreement=False, encipher_only=False,
                      decipher_only=False)]
    if role == "server":
        extensions += [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
                       x509.UnrecognizedExtension(NS_CERT_TYPE, b"\x03\x02\x06\x40")]
    elif role == "client":
        extensions += [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]),
                       x509.UnrecognizedExtension(NS_CERT_TYPE, b"\x03\x02\x07\x80")]
    return extensions


class Keys:
    """A folder of NAME.crt and NAME.key files. Each lab has a copy of its own, as keys/.

    It starts with ca, server, client1 to client8, revoked and expired; foreign and foreign-server,
    signed by foreign-ca; crl.pem, which lists revoked, and crl-empty.pem; dh.pem; the static keys
    shared.key and other.key; and for tls-crypt-v2, wrap-server.key and wrap-client.key.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __truediv__(self, name: str) -> Path:
        return self.directory / name

    def certificate(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate((self / f"{name}.crt").read_bytes())

    def private_key(self, name: str) -> Any:
        return serialization.load_pem_private_key((self / f"{name}.key").read_bytes(), None)

    def fingerprint(self, name: str) -> str:
        return self.certificate(name).fingerprint(hashes.SHA256()).hex(":").upper()

    def issue(self, name: str, role: str = "client", *, issuer: Optional[str] = "ca",
              common_name: Optional[str] = None, subject: Sequence[x509.NameAttribute] = (),
              days: tuple[int, int] = (-2, 365), rsa_bits: int = 0,
              extensions: Sequence[x509.ExtensionType] = ()) -> None:
        """Writes NAME.crt and NAME.key for a "client", "server" or "ca". No issuer: self-signed."""
        key: Any = (rsa.generate_private_key(65537, rsa_bits) if rsa_bits
                    else ec.generate_private_key(ec.SECP256R1()))
        owner = x509.Name([*subject, x509.NameAttribute(NameOID.COMMON_NAME, common_name or name)])
        builder = x509.CertificateBuilder(
            issuer_name=self.certificate(issuer).subject if issuer else owner, subject_name=owner,
            public_key=key.public_key(), serial_number=x509.random_serial_number())
        builder = builder.not_valid_before(_day(days[0])).not_valid_after(_day(days[1]))
        for extension in [*_extensions(role), *extensions]:
            builder = builder.add_extension(extension, critical=False)
        certificate = builder.sign(self.private_key(issuer) if issuer else key, hashes.SHA256())
        (self / f"{name}.crt").write_bytes(certificate.public_bytes(PEM))
        (self / f"{name}.key").write_bytes(key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        (self / f"{name}.key").chmod(0o600)

    def revoke(self, *names: str, file: str = "crl.pem", issuer: str = "ca",
               days: int = 365) -> None:
        """Replaces a revocation list with one that holds just these certificates."""
        builder = x509.CertificateRevocationListBuilder().last_update(_day(-2))
        builder = builder.next_update(_day(days)).issuer_name(self.certificate(issuer).subject)
        for name in names:
            builder = builder.add_revoked_certificate(
                x509.RevokedCertificateBuilder().revocation_date(_day(-1))
                .serial_number(self.certificate(name).serial_number).build())
        fresh = self / f"{file}.new"
        fresh.write_bytes(builder.sign(self.private_key(issuer), hashes.SHA256()).public_bytes(PEM))
        fresh.replace(self / file)

    def copy_to(self, directory: Path) -> "Keys":
        shutil.copytree(self.directory, directory)
        directory.chmod(0o755)
        return Keys(directory)


@functools.cache
def standard_keys() -> Keys:
    """Made once in each process."""
    keys = Keys(Path(tempfile.mkdtemp(prefix="penstock-keys-")))
    atexit.register(shutil.rmtree, keys.directory, ignore_errors=True)
    keys.issue("ca", "ca", issuer=None)
    keys.issue("server", "server")
    for name in [f"client{number}" for number in range(1, 9)] + ["revoked"]:
        keys.issue(name)
    keys.issue("expired", days=(-2, -1))
    keys.issue("foreign-ca", "ca", issuer=None)
    keys.issue("foreign", issuer="foreign-ca")
    keys.issue("foreign-server", "server", issuer="foreign-ca", common_name="server")
    keys.revoke(file="crl-empty.pem")
    keys.revoke("revoked")
    for command in ("openssl genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048 -out dh.pem",
                    "openvpn --genkey secret shared.key",
                    "openvpn --genkey secret other.key",
                    "openvpn --genkey tls-crypt-v2-server wrap-server.key",
                    "openvpn --tls-crypt-v2 wrap-server.key "
                    "--genkey tls-crypt-v2-client wrap-client.key"):
        subprocess.run(command.split(), cwd=keys.directory, check=True, capture_output=True)
    return keys
