"""Searches files for secrets, also in the encodings that a dump or a broker message would give them."""

import base64
import os
import subprocess


def find(secrets, paths):
    """Pairs of a file's name and a secret in it."""
    forms = {form: secret for secret in secrets for form in _forms(secret.encode())}
    command = ["grep", "--text", "--only-matching", "--with-filename", "--null", "--fixed-strings", "--file=-", *paths]
    done = subprocess.run(command, input=b"\n".join(forms), capture_output=True, env=os.environ | {"LC_ALL": "C"})
    assert done.returncode in (0, 1), done.stderr
    hits = (line.split(b"\0") for line in done.stdout.splitlines())
    return sorted({(os.path.basename(path.decode()), forms[form]) for path, form in hits})


def _forms(secret):
    yield secret
    yield secret.hex().encode()
    for skipped in range(3):  # Inside a longer text, its base64 depends on where it begins.
        rest = secret[skipped:]
        yield base64.b64encode(rest[: len(rest) // 3 * 3])
