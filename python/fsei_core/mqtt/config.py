"""The broker's address from a URL, and the credentials from the environment."""

import os
import re
import ssl
from dataclasses import dataclass, field

from ..errors import FseiError, require_integer, wrap_errors
from ..limits import MAX_NAME_LENGTH

DEFAULT_PREFIX = "fsei"

_USERNAME_VARIABLE = "FSEI_MQTT_USERNAME"
_PASSWORD_VARIABLE = "FSEI_MQTT_PASSWORD"
_CA_FILE_VARIABLE = "FSEI_MQTT_CA_FILE"
_CERT_FILE_VARIABLE = "FSEI_MQTT_CERT_FILE"
_KEY_FILE_VARIABLE = "FSEI_MQTT_KEY_FILE"
_KEY_PASSWORD_VARIABLE = "FSEI_MQTT_KEY_PASSWORD"
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_MAX_PORT = 65_535
_URL_PATTERN = re.compile(
    r"(?P<scheme>mqtts?)://(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?(/(?P<prefix>[^+#?,$]*))?"
)


@dataclass(frozen=True)
class BrokerConfig:
    """`address` is the URL without its prefix, for log messages. `tls_context` is None for plain TCP."""

    address: str
    host: str
    port: int
    prefix: str
    username: str | None
    password: str | None = field(repr=False)
    tls_context: ssl.SSLContext | None


def load_broker_config(url: str) -> BrokerConfig:
    """Return the settings from `url` and the environment. No error quotes `url`, which could hold a password."""
    if "@" in str(url):
        raise FseiError(f"the MQTT URL must not hold credentials; set {_USERNAME_VARIABLE} and {_PASSWORD_VARIABLE}")
    match = _URL_PATTERN.fullmatch(url) if isinstance(url, str) and url.isprintable() else None
    if match is None or len(match["prefix"] or "") > MAX_NAME_LENGTH:
        raise FseiError(
            "the MQTT URL must be mqtt://HOST[:PORT][/PREFIX] or mqtts://HOST[:PORT][/PREFIX], "
            f"where PREFIX has up to {MAX_NAME_LENGTH} characters and none of '+#?,$'"
        )
    scheme = match["scheme"]
    port = int(match["port"] or _DEFAULT_PORTS[scheme])
    require_integer("the MQTT port", port, 1, _MAX_PORT)
    username = _get_variable(_USERNAME_VARIABLE)
    password = _get_variable(_PASSWORD_VARIABLE)
    if password and not username:
        raise FseiError(f"{_PASSWORD_VARIABLE} is set, but {_USERNAME_VARIABLE} is not")
    for name in (_CA_FILE_VARIABLE, _CERT_FILE_VARIABLE, _KEY_FILE_VARIABLE):
        if scheme == "mqtt" and _get_variable(name):
            raise FseiError(f"{name} is set, but mqtt:// is not encrypted; use mqtts://")
    return BrokerConfig(
        address=f"{scheme}://{match['host']}:{port}",
        host=match["host"].strip("[]"),
        port=port,
        prefix=(match["prefix"] or "").strip("/") or DEFAULT_PREFIX,
        username=username,
        password=password,
        tls_context=_create_tls_context() if scheme == "mqtts" else None,
    )


def _create_tls_context() -> ssl.SSLContext:
    """Return a context that verifies the broker's certificate and host name."""
    ca_file = _get_variable(_CA_FILE_VARIABLE)
    cert_file = _get_variable(_CERT_FILE_VARIABLE)
    key_file = _get_variable(_KEY_FILE_VARIABLE)
    if key_file and not cert_file:
        raise FseiError(f"{_KEY_FILE_VARIABLE} is set, but {_CERT_FILE_VARIABLE} is not")
    with wrap_errors(f"cannot load {_CA_FILE_VARIABLE}={ca_file}"):
        context = ssl.create_default_context(cafile=ca_file)
    if cert_file:
        with wrap_errors(f"cannot load {_CERT_FILE_VARIABLE}={cert_file} with the key in {key_file or cert_file}"):
            # With a password of None, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(cert_file, key_file, _get_variable(_KEY_PASSWORD_VARIABLE) or "")
    return context


def _get_variable(name: str) -> str | None:
    """Return None for an environment variable that is unset or empty."""
    return os.environ.get(name) or None
