"""The fixes for connection errors whose own text does not name one."""

import re

_ADVICE_BY_PATTERN = {
    "self.signed certificate|unable to get local issuer": (
        "set ssl.ca-file to the certificate's issuer, or pin it with ssl.fingerprints"
    ),
    "(Hostname|IP address) mismatch": "set ssl.server-name to the name in the certificate",
    "^Connection closed by server|^Redis closed the connection in the handshake": (
        "a proxy that closes the connection on HELLO or INFO, such as Twemproxy, is not supported: "
        "connect to the server behind it"
    ),
}


def find_connection_advice(message: str) -> str | None:
    """Return the likely fix for the connection error `message`, if there is one."""
    fixes = (fix for pattern, fix in _ADVICE_BY_PATTERN.items() if re.search(pattern, message))
    return next(fixes, None)
