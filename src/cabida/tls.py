"""Choose the certificates that HTTPS trusts."""

import os
import ssl
import sys
from functools import cache


@cache
def find_system_context() -> ssl.SSLContext | None:
    """A context that asks macOS or Windows, or None where Python's default is the right one.

    python.org's Python for macOS comes with no certificates, and Windows fetches a root only when
    it is asked to verify. On Linux the default is the system's already.
    """
    stated = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if stated or sys.platform not in ("darwin", "win32"):
        return None
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()  # What was added to Homebrew's or conda's bundle.
    context.set_alpn_protocols(["http/1.1"])
    return context
