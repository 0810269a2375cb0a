"""How to reach the brokers: addresses, TLS, SASL and librdkafka's own properties."""

import ssl
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from driftwake.config import Config, check_token_url, read_secret
from driftwake.errors import DriftwakeError, UsageError
from driftwake.kafka.client_log import client_log
from driftwake.kafka.connection_failures import ConnectionFailures

_GUARANTEES = "the worker's guarantees rest on it"
RESERVED = {
    "bootstrap.servers": "use the setting bootstrap_servers",
    "metadata.broker.list": "use the setting bootstrap_servers",
    "group.id": "the group is the setting name",
    "group.instance.id": "use the setting instance_id",
    "transactional.id": "use the setting instance_id",
    **dict.fromkeys(
        (
            "acks",
            "allow.auto.create.topics",
            "auto.commit.enable",
            "auto.offset.reset",
            "delivery.report.only.error",
            "enable.auto.commit",
            "enable.auto.offset.store",
            "enable.idempotence",
            "enable.partition.eof",
            "group.protocol",
            "group.remote.assignor",
            "isolation.level",
            "partition.assignment.strategy",
            "partitioner",
            "request.required.acks",
        ),
        _GUARANTEES,
    ),
}
_NO_KERBEROS = "confluent-kafka's wheel is built without Kerberos (GSSAPI); use a listener with another login"
_HINTS = {
    "ssl.ca.location": "tls_ca_file must hold PEM certificates",
    "ssl.certificate.location": "tls_cert_file must hold a PEM certificate",
    "ssl.key.location": "tls_key_file must hold the PEM key of tls_cert_file, and tls_key_password must open it",
    "SASL mechanism GSSAPI": f"{_NO_KERBEROS}, and name it in sasl_mechanism",
    "SASL mechanism: AWS_MSK_IAM": "Give it as the setting sasl_mechanism, and not as a property",
}
_GRANT_PROPERTIES = tuple(f"sasl.oauthbearer.{part}" for part in ("client.", "token.", "grant.", "metadata."))
_CONNECT_SECONDS = 6.0


class ConnectionConfig(Config):
    """How to reach Kafka."""

    bootstrap_servers: str | None = Field(None, min_length=1)
    """The brokers to ask first, as host:port, separated by commas."""
    tls: bool = False
    """Encrypt the connection. Any of the TLS files implies it, and AWS_MSK_IAM makes it the default."""
    tls_ca_file: FilePath | None = None
    """The PEM certificates that the brokers' must be signed by. Unset, the system's are used."""
    tls_cert_file: FilePath | None = None
    """This client's PEM certificate, for mutual TLS."""
    tls_key_file: FilePath | None = None
    """The PEM key of that certificate."""
    tls_key_password: SecretStr | None = None
    """The password of that key."""
    tls_key_password_file: Path | None = None
    """A file that holds the key's password. It wins over tls_key_password."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None = None
    """How to log in: with a user name and a password, with tokens from an OIDC provider, or with AWS credentials."""
    sasl_username: str | None = None
    """The SASL user name."""
    sasl_password: SecretStr | None = None
    """The SASL password."""
    sasl_password_file: Path | None = None
    """A file that holds the SASL password. It wins over sasl_password."""
    sasl_oauth_token_url: str | None = None
    """For OAUTHBEARER, the identity provider's token endpoint."""
    sasl_oauth_client_id: str | None = None
    """The client's id at that provider."""
    sasl_oauth_client_secret: SecretStr | None = None
    """The client's secret."""
    sasl_oauth_client_secret_file: Path | None = None
    """A file that holds the client's secret. It wins over sasl_oauth_client_secret."""
    sasl_oauth_scope: str | None = None
    """The scopes to ask for, separated by spaces."""
    aws_region: str | None = Field(default=None, pattern=r"^[a-z]+(-[a-z]+)+-\d+$")
    """For AWS_MSK_IAM, the cluster's region. Unset, the one in the brokers' names, or else AWS's own setting."""
    kafka_properties: dict[str, SecretStr] = Field(default_factory=dict)
    """Any librdkafka property, as name=value, except those that the guarantees rest on."""

    @field_validator("bootstrap_servers")
    @classmethod
    def _addresses_are_plain(cls, servers: str | None) -> str | None:
        if servers is not None and "@" in servers:
            raise ValueError("give credentials as sasl_username and a password in DRIFTWAKE_SASL_PASSWORD instead")
        if servers is not None and ("http://" in servers or "https://" in servers):
            raise ValueError("a broker's address is host:port, with no http:// or https://")
        return servers

    @field_validator("sasl_mechanism", mode="before")
    @classmethod
    def _reject_kerberos(cls, mechanism: object) -> object:
        if str(mechanism).upper() in ("GSSAPI", "KERBEROS"):
            raise ValueError(_NO_KERBEROS)
        return mechanism

    @field_validator("sasl_oauth_token_url")
    @classmethod
    def _token_url_is_plain(cls, url: str | None) -> str | None:
        return check_token_url(url, "sasl_oauth")

    @field_validator("kafka_properties")
    @classmethod
    def _reject_reserved_properties(cls, properties: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name in properties:
            # librdkafka also takes a topic's properties with this prefix.
            if reason := RESERVED.get(name.removeprefix("topic.")):
                raise ValueError(f"{name} cannot be set: {reason}")
            if name.endswith("_cb") or name in ("logger", "on_delivery", "default.topic.config"):
                raise ValueError(f"{name} cannot be set: it takes a Python object")
        return properties

    @model_validator(mode="after")
    def _credentials_are_complete(self) -> Self:
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise ValueError("mutual TLS needs both tls_cert_file and tls_key_file")
        password = {
            "sasl_username": self.sasl_username,
            "a password in DRIFTWAKE_SASL_PASSWORD or sasl_password_file": self.sasl_password
            or self.sasl_password_file,
        }
        oauth = {
            "sasl_oauth_token_url": self.sasl_oauth_token_url,
            "sasl_oauth_client_id": self.sasl_oauth_client_id,
            "a secret in DRIFTWAKE_SASL_OAUTH_CLIENT_SECRET or sasl_oauth_client_secret_file": (
                self.sasl_oauth_client_secret or self.sasl_oauth_client_secret_file
            ),
        }
        if self.sasl_mechanism != "OAUTHBEARER" and (any(oauth.values()) or self.sasl_oauth_scope):
            raise ValueError("the sasl_oauth settings need sasl_mechanism = OAUTHBEARER")
        if self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
            if any(password.values()):
                raise ValueError(f"{self.sasl_mechanism} takes no sasl_username and no SASL password")
            # Properties can choose a grant that needs other things, and librdkafka then checks them.
            own_grant = any(name.startswith(_GRANT_PROPERTIES) for name in self.kafka_properties)
            needed = oauth if self.sasl_mechanism == "OAUTHBEARER" and not own_grant else {}
        else:
            login = {"sasl_mechanism": self.sasl_mechanism, **password}
            needed = login if any(login.values()) else {}
        if missing := [name for name, given in needed.items() if not given]:
            raise ValueError("SASL also needs " + " and ".join(missing))
        return self

    def properties(self, role: Literal["consumer", "producer", "admin"]) -> dict[str, Any]:
        """librdkafka's properties for a client. They hold secrets in the clear: never log them."""
        if self.bootstrap_servers is None:
            raise UsageError("no broker is named: give --bootstrap-servers HOST:PORT, or set bootstrap_servers")
        iam = self.sasl_mechanism == "AWS_MSK_IAM"
        tls = self.tls or self.tls_ca_file or self.tls_cert_file or (iam and "tls" not in self.model_fields_set)
        chosen = {
            "bootstrap.servers": self.bootstrap_servers,
            "client.id": f"driftwake-{role}",
            "security.protocol": ("sasl_" if self.sasl_mechanism else "") + ("ssl" if tls else "plaintext"),
            "ssl.ca.location": self.tls_ca_file,
            "ssl.certificate.location": self.tls_cert_file,
            "ssl.key.location": self.tls_key_file,
            "ssl.key.password": read_secret(self.tls_key_password, self.tls_key_password_file),
            "sasl.mechanism": "OAUTHBEARER" if iam else self.sasl_mechanism,
            "sasl.username": self.sasl_username,
            "sasl.password": read_secret(self.sasl_password, self.sasl_password_file),
            "sasl.oauthbearer.method": "oidc" if self.sasl_mechanism == "OAUTHBEARER" else None,
            "sasl.oauthbearer.token.endpoint.url": self.sasl_oauth_token_url,
            "sasl.oauthbearer.client.id": self.sasl_oauth_client_id,
            "sasl.oauthbearer.client.secret": read_secret(
                self.sasl_oauth_client_secret, self.sasl_oauth_client_secret_file
            ),
            # librdkafka puts it into the request's form as it is.
            "sasl.oauthbearer.scope": self.sasl_oauth_scope and quote(self.sasl_oauth_scope, safe=":/"),
        }
        properties: dict[str, Any] = {
            **{name: str(value) for name, value in chosen.items() if value is not None},
            **{name: value.get_secret_value() for name, value in self.kafka_properties.items()},
            **({"oauth_cb": self._msk_tokens} if iam else {}),
            "logger": client_log,
        }
        if properties.get("sasl.oauthbearer.method") == "oidc" and "https.ca.pem" not in properties:
            # The wheel's curl looks for authorities only where Red Hat keeps them, so elsewhere it trusts no endpoint.
            system = ssl.get_default_verify_paths()
            properties.setdefault("https.ca.location", system.cafile or system.capath or "probe")
        return properties

    @cached_property
    def _msk_tokens(self) -> Callable[[str | None], tuple[str, float]]:
        try:
            from driftwake.kafka.msk import MskTokens  # Late, since its libraries are an extra.
        except ModuleNotFoundError as missing:
            raise UsageError(
                f"AWS_MSK_IAM needs the extra msk, for the module {missing.name}: "
                "run `pip install '.[msk]'` in Driftwake's checkout"
            ) from None
        return MskTokens(self.aws_region, self.bootstrap_servers or "")


def to_user_error(error: KafkaError) -> DriftwakeError:
    """The user's message for a client error that no caller has explained."""
    if error.code() == KafkaError._INVALID_ARG:
        # Some properties are refused only by the kind of client that they are meant for.
        hints = "".join(f". {hint}" for name, hint in _HINTS.items() if name in error.str())
        return UsageError(f"the connection's settings cannot be used: {error.str()}{hints}")
    return DriftwakeError(f"Kafka reports an error: {error.str()}")


def connect(config: ConnectionConfig) -> AdminClient:
    """An admin client that a broker has answered, or within seconds an error that says why none has.

    The caller closes it, by `with` or `close_admin`.
    """
    properties = config.properties("admin")
    failures = ConnectionFailures(properties)
    properties |= {"error_cb": failures.add, "logger": failures, "log_level": 3, "allow.auto.create.topics": False}
    try:
        admin = AdminClient(properties)
    except KafkaException as failure:
        raise to_user_error(failure.args[0]) from None
    deadline = time.monotonic() + _CONNECT_SECONDS
    future = admin.describe_cluster(request_timeout=_CONNECT_SECONDS)
    while not (future.done() or failures.refused) and time.monotonic() < deadline:
        failures.poll(admin, 0.01)
    if future.done() and future.exception() is None:
        return admin
    failures.poll(admin, 0)  # for the line of the log that belongs to the last error
    close_admin(admin)
    raise DriftwakeError(f"cannot connect to Kafka at {config.bootstrap_servers}: {failures.explain(_CONNECT_SECONDS)}")


def close_admin(admin: AdminClient) -> None:
    """Stop an admin client's threads. It has no `close`, only a context manager's exit, which may be repeated."""
    admin.__exit__(None, None, None)
