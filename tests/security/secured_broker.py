"""A broker with TLS, SASL and ACLs. Its plaintext listener is the tests' own way in, with every right."""

import json
import re
from pathlib import Path

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization

from driftwake.kafka.config import TopicConfig
from driftwake.kafka.internal_topics import INTERNAL_TOPICS
from driftwake.kafka.topics import STATE_SETTINGS
from tests.brokers import admin_client, create_topics, produce, wait_until
from tests.security.mock_iam import REGION
from tests.security.mock_identity_provider import AUDIENCE, CLIENT_SECRET, SCOPE

USER = "worker"
PASSWORD = "sasl s3cret;$x"
KEY_PASSWORD = "key-s3cret"
ROWS = 20


def _rights(text):
    """The least rights in a part of the page, and those that it gives a purpose."""
    rules = re.findall(r"^\| (topic|group|transactional id) \| `(N.*?)` \| (\w+) \|(.*)$", text, re.MULTILINE)
    return [[tuple(rule) for *rule, purpose in rules if bool(purpose) == further] for further in (False, True)]


_PAGE = (Path(__file__).parents[2] / "docs" / "security.md").read_text(encoding="utf-8")
(LEAST_RIGHTS, FURTHER_RIGHTS), (SHARED_RIGHTS, FURTHER_SHARED_RIGHTS) = map(
    _rights, _PAGE.split("### The shared topology")
)


class SecuredBroker:
    """The broker, with its certificates and its one user."""

    def __init__(self, local_kafka, folder, provider, iam):
        self.folder, self.provider, self.iam = folder, provider, iam
        self._write_certificates()
        plain = "org.apache.kafka.common.security.plain.PlainLoginModule"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule"
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        }
        for listener in "sasl", "both":
            properties |= {
                f"listener.name.{listener}.plain.sasl.jaas.config": f'{plain} required user_{USER}="{PASSWORD}";',
                f"listener.name.{listener}.scram-sha-256.sasl.jaas.config": f"{scram} required;",
                f"listener.name.{listener}.scram-sha-512.sasl.jaas.config": f"{scram} required;",
            }
        package = "org.apache.kafka.common.security.oauthbearer"
        validators = {"oidc": f"{package}.OAuthBearerValidatorCallbackHandler", "iam": "MockIamValidator"}
        for listener, validator in validators.items():
            prefix = f"listener.name.{listener}"
            properties |= {
                f"{prefix}.sasl.enabled.mechanisms": "OAUTHBEARER",
                f"{prefix}.oauthbearer.sasl.jaas.config": f"{package}.OAuthBearerLoginModule required;",
                f"{prefix}.oauthbearer.sasl.server.callback.handler.class": validator,
                # Without it, a connection outlives its token.
                f"{prefix}.oauthbearer.connections.max.reauth.ms": 3_600_000,
            }
        properties |= {
            "sasl.oauthbearer.jwks.endpoint.url": f"{provider.url}/keys",
            "sasl.oauthbearer.expected.issuer": provider.url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
        }
        self.broker = local_kafka(
            properties,
            listeners={"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_PLAINTEXT"}
            | dict.fromkeys(("BOTH", "OIDC", "IAM"), "SASL_SSL"),
            format_args=[f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)],
        )
        self.broker.java_options += [
            f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={provider.url}/keys",
            f"-Dmock.iam.url={iam.url}",
        ]

    def _write_certificates(self):
        authority, untrusted, folder = trustme.CA(), trustme.CA(), self.folder
        authority.cert_pem.write_to_path(folder / "ca.pem")
        untrusted.cert_pem.write_to_path(folder / "untrusted-ca.pem")
        broker = authority.issue_cert("127.0.0.1")
        (folder / "broker.pem").write_bytes(_key(broker) + broker.cert_chain_pems[0].bytes())
        for name, issuer in ("client", authority), ("untrusted", untrusted):
            client = issuer.issue_cert(USER, common_name=USER)
            client.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
            (folder / f"{name}.key").write_bytes(_key(client, KEY_PASSWORD))
        (folder / "password").write_text(PASSWORD + "\n")

    def login(self, way):
        """The settings for `tls`, `mutual`, a SASL mechanism over TLS, or `sasl` with no TLS."""
        tls = {"tls_ca_file": self.folder / "ca.pem"}
        sasl = {"sasl_username": USER, "sasl_password": PASSWORD}
        client = {
            "tls_cert_file": self.folder / "client.pem",
            "tls_key_file": self.folder / "client.key",
            "tls_key_password": KEY_PASSWORD,
        }
        oauth = {
            "sasl_oauth_token_url": f"{self.provider.url}/token",
            "sasl_oauth_client_id": USER,
            "sasl_oauth_client_secret": CLIENT_SECRET,
            "sasl_oauth_scope": SCOPE,
        }
        listener, settings = {
            "OAUTHBEARER": ("OIDC", tls | oauth | {"sasl_mechanism": way}),
            "AWS_MSK_IAM": ("IAM", tls | {"sasl_mechanism": way, "aws_region": REGION}),
            "tls": ("TLS", tls),
            "mutual": ("MUTUAL", tls | client),
            "sasl": ("SASL", sasl | {"sasl_mechanism": "PLAIN"}),
        }.get(way, ("BOTH", tls | sasl | {"sasl_mechanism": way}))
        return {"bootstrap_servers": self.broker.address(listener), **settings}

    def prepare(self, name, rights=LEAST_RIGHTS, *, only_inputs=False, shared=False, rows=ROWS):
        """A deployment's topics, examples and with them one bad record, and these rights for the user."""
        bootstrap, topics = self.broker.bootstrap, TopicConfig(name=name).topics
        state = topics.pop("state")
        del topics["outcomes"]
        create_topics(bootstrap, *list(topics.values())[: 2 if only_inputs else None])
        if not only_inputs:
            create_topics(bootstrap, state, config=STATE_SETTINGS)
        for kind, (partitions, config) in INTERNAL_TOPICS.items() if shared else ():
            create_topics(bootstrap, f"{name}.{kind}", partitions=partitions, config=config)
        features = [json.dumps({"id": row, "features": {"x": row % 2}}) for row in range(rows)]
        labels = [json.dumps({"id": row, "label": row % 2}) for row in range(rows)]
        produce(bootstrap, topics["features"], [{"value": value} for value in [*features, "{"] if rows])
        produce(bootstrap, topics["labels"], [{"value": value} for value in labels])
        self.grant(name, rights)

    def revoke(self, name, rights):
        with admin_client(self.broker.bootstrap) as admin:
            filters = [AclBindingFilter(*_rule(name, *right)) for right in rights]
            for answer in admin.delete_acls(filters).values():
                answer.result()
            wait_until(lambda: not any(admin.describe_acls(one).result() for one in filters), "the ACLs to be gone")

    def grant(self, name, rights):
        with admin_client(self.broker.bootstrap) as admin:
            rules = [_rule(name, *right) for right in rights]
            for answer in admin.create_acls([AclBinding(*rule) for rule in rules]).values():
                answer.result()
            wait_until(
                lambda: admin.describe_acls(AclBindingFilter(*rules[-1])).result(), "the broker to apply the ACLs"
            )


def _rule(name, resource, pattern, operation):
    return (
        ResourceType[resource.upper().replace(" ", "_")],
        name + pattern.removeprefix("N").removesuffix("*"),
        ResourcePatternType.PREFIXED if pattern.endswith("*") else ResourcePatternType.LITERAL,
        f"User:{USER}",
        "*",
        AclOperation[operation.replace("Configs", "_Configs").upper()],
        AclPermissionType.ALLOW,
    )


def _key(certificate, password=None):
    """As PKCS #8, the only form that the broker reads."""
    lock = serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
