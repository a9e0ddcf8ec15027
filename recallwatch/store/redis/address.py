"""Parses a Redis URL into a kind of deployment, addresses and a login. No error message repeats the URL."""

import ssl
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from recallwatch.core.errors import Invalid

Kind = Literal["single", "cluster", "sentinel"]
Place = tuple[str, int]
"""A host and a port; for a unix socket, its path and 0."""

_SCHEMES: dict[str, Kind] = {
    "redis": "single",
    "rediss": "single",
    "unix": "single",
    "redis+cluster": "cluster",
    "rediss+cluster": "cluster",
    "redis+sentinel": "sentinel",
    "rediss+sentinel": "sentinel",
}
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_ESCAPE = "Percent-encode any of / ? # @ [ ] % & in a password."


@dataclass(frozen=True)
class Address:
    kind: Kind
    places: tuple[Place, ...]
    service: str
    """The name under which the Sentinels know the primary."""
    login: dict[str, Any] = field(repr=False)
    """Arguments of a redis-py connection to a data server."""
    sentinel_login: dict[str, Any] = field(repr=False)


def parse_address(url: str) -> Address:
    try:
        parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))  # urlsplit refuses a list of IPv6 hosts
    except ValueError:
        raise _invalid(f"cannot be read. {_ESCAPE}") from None
    if parts.scheme not in _SCHEMES:
        raise _invalid(f"must start with one of {', '.join(scheme + '://' for scheme in _SCHEMES)}.")
    kind = _SCHEMES[parts.scheme]
    credentials, _, hosts = parts.netloc.rpartition("@")
    username, _, password = credentials.partition(":")
    options = dict(parse_qsl(parts.query.replace("+", "%2B")))  # a + in a password is no space
    secure = parts.scheme.startswith("rediss")
    known = ("db", *(_TLS_OPTIONS if secure else ()), *(_SENTINEL_OPTIONS if kind == "sentinel" else ()))
    if parts.fragment or not set(options) <= set(known):
        raise _invalid(f"has an unknown option; {parts.scheme}:// takes {', '.join(known)}. {_ESCAPE}")

    path = [unquote(step) for step in parts.path.split("/") if step]
    if parts.scheme == "unix":
        if hosts or not path:
            raise _invalid("needs an absolute path, as in unix:///run/redis.sock.")
        places, path = ((unquote(parts.path), 0),), []
        return Address(kind, places, "", _login(username, password, _database(path, options)), {})

    listed = tuple(_place(host, 26379 if kind == "sentinel" else 6379) for host in unquote(hosts).split(","))
    if kind == "single" and len(listed) > 1:
        raise _invalid("names several hosts: start it with redis+cluster:// or redis+sentinel://.")
    if kind == "sentinel" and not path:
        raise _invalid("must name the service, as in redis+sentinel://host:26379/mymaster.")
    if "@" in parts.path:  # what passed for a host and a port is the start of a password, and must not be shown
        raise _invalid(f"has an @ after its hosts. {_ESCAPE}")
    service = path.pop(0) if kind == "sentinel" else ""
    database = _database(path, options)
    if kind == "cluster" and database:
        raise _invalid("names a database, but a cluster has only database 0.")
    tls = _tls(options) if secure else {}
    sentinel_login = {"username": options.get("sentinel_username"), "password": options.get("sentinel_password")}
    return Address(kind, listed, service, _login(username, password, database) | tls, sentinel_login | tls)


def _place(text: str, default_port: int) -> Place:
    try:
        parts = urlsplit("//" + text)
        if parts.hostname and parts.hostname.encode("idna"):
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise _invalid(f"needs a host and, after a colon, a port number. {_ESCAPE}")


def _database(path: list[str], options: dict[str, str]) -> int:
    text = "/".join(path) or options.get("db", "0")
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise _invalid(f"may end only in a database number, such as /0. {_ESCAPE}")
    return int(text)


def _login(username: str, password: str, database: int) -> dict[str, Any]:
    return {"username": unquote(username) or None, "password": unquote(password) or None, "db": database}


def _tls(options: dict[str, str]) -> dict[str, Any]:
    tls: dict[str, Any] = {"ssl_cert_reqs": "required"} | {key: options[key] for key in _TLS_OPTIONS if key in options}
    check = tls.get("ssl_check_hostname", "true").lower()
    if tls["ssl_cert_reqs"] not in ("required", "none") or check not in ("true", "false"):
        raise _invalid("takes ssl_cert_reqs=required or none, and ssl_check_hostname=true or false.")
    _check_files(tls.get("ssl_ca_certs"), tls.get("ssl_certfile"), tls.get("ssl_keyfile"))
    # Python 3.13's strict mode refuses the many private authorities that lack a key-usage extension.
    return tls | {"ssl_check_hostname": check == "true", "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]}


def _check_files(authorities: str | None, certificate: str | None, key: str | None) -> None:
    """Load the TLS files now, since a bad one would later look like a server that is down."""
    if key and not certificate:
        raise _invalid("has an ssl_keyfile, and needs the ssl_certfile that goes with it.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authorities:
            context.load_verify_locations(authorities)
    except (OSError, ValueError) as error:
        raise _unusable("ssl_ca_certs", "certificates", error) from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # with None, OpenSSL would prompt for one
    except (OSError, ValueError) as error:
        raise _unusable("ssl_certfile or ssl_keyfile", "a certificate and its unencrypted key", error) from None


def _unusable(option: str, contents: str, error: Exception) -> Invalid:
    cause = f"It needs {contents}, as PEM" if isinstance(error, ssl.SSLError) else getattr(error, "strerror", error)
    return _invalid(f"has an {option} that cannot be used. {cause}.")


def _invalid(problem: str) -> Invalid:
    return Invalid(f"The Redis URL {problem}", "redis_url")
