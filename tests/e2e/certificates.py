"""A throw-away certificate authority, made with the openssl command."""
import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple


class Identity(NamedTuple):
    certfile: Path
    keyfile: Path


class Authority:
    def __init__(self, directory, name="ca"):
        self.directory = Path(directory)
        self.own = self._make(name, f"/CN={name}", "-addext", "keyUsage=keyCertSign")
        self.cacertfile = self.own.certfile

    def issue(self, name, subject=None, alt_names="DNS:localhost,IP:127.0.0.1"):
        """A certificate for a server or a client; its subject is /CN=name unless given."""
        return self._make(name, subject or f"/CN={name}", "-CA", self.own.certfile, "-CAkey", self.own.keyfile,
                          "-addext", f"subjectAltName={alt_names}", "-addext", "basicConstraints=CA:FALSE")

    def issue_through_intermediate(self, name):
        """A client's certificate, followed in its file by that of the intermediate that signed it."""
        signer = self._make(f"{name}-ca", f"/CN={name}-ca", "-CA", self.own.certfile, "-CAkey", self.own.keyfile)
        made = self._make(name, f"/CN={name}", "-CA", signer.certfile, "-CAkey", signer.keyfile)
        made.certfile.write_text(made.certfile.read_text() + signer.certfile.read_text())
        return made

    def settings(self, identity, prefix="ssl_options"):
        """The rabbitmq.conf keys that serve `identity` and trust this authority."""
        return {f"{prefix}.cacertfile": self.cacertfile, f"{prefix}.certfile": identity.certfile,
                f"{prefix}.keyfile": identity.keyfile}

    def client_context(self, identity=None):
        context = ssl.create_default_context(cafile=self.cacertfile)
        if identity:
            context.load_cert_chain(*identity)
        return context

    def _make(self, name, subject, *options):
        made = Identity(self.directory / f"{name}.pem", self.directory / f"{name}.key")
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                        "-days", "2", "-subj", subject, "-out", made.certfile, "-keyout", made.keyfile, *options],
                       check=True, capture_output=True)
        return made
