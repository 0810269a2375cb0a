"""docs/walkthrough.md as it is written, and the registry under a running worker."""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from driftwake.records import GUARD_CAUSES
from tests.brokers import create_topics, driftwake, wait_until
from tests.commands.deployment import comparable, lines
from tests.formats.decoded import record_of
from tests.formats.registries import avro, register

PAGE = (Path(__file__).parents[2] / "docs" / "walkthrough.md").read_text()
ORDERS = 3000


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def order_schema(**later_fields):
    channel = {"type": "enum", "name": "Channel", "symbols": ["WEB", "APP"]}
    return record_of(
        "Order",
        order=record_of(
            "Head", id="string", placed_at={"type": "long", "logicalType": "timestamp-micros"}, channel=channel
        ),
        customer=record_of("Customer", email="string", age_days="int", postcode="int", **later_fields),
        payment=record_of(
            "Payment",
            amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
            card=["null", record_of("Card", country="string")],
        ),
    )


def fill_topics(deployment, registry):
    """An order every quarter of an hour. Half-way the schema gains a field, and the fraud moves."""
    schemas = order_schema(), order_schema(verified="boolean")
    ids = [register(registry, f"{deployment.topic('orders')}-value", schema) for schema in schemas]
    random, orders, disputes = Random(1), [], []
    for number in range(ORDERS):
        concept, fraud, key = 2 * number // ORDERS, random.random() < 0.2, f"customer-{random.randrange(500)}"
        placed = datetime(2025, 3, 1, tzinfo=UTC) + number * timedelta(minutes=15)
        cents = random.randint(*((60_000, 90_000), (100, 500))[concept]) if fraud else random.randint(2000, 30_000)
        order = {
            "order": {"id": f"o-{number}", "placed_at": placed, "channel": random.choice(["WEB", "APP"])},
            "customer": {
                "email": f"{key}@example.org",
                "age_days": random.randrange(30 if fraud else 2000),
                "postcode": random.choice([10115, 20095, 80331]),
                "verified": random.random() < 0.5,
            },
            "payment": {
                "amount": Decimal(cents) / 100,
                "card": random.choice([None, {"country": "NO"}, {"country": "DE"}]),
            },
        }
        orders.append({"key": key, "value": avro(schemas[concept], order, ids[concept])})
        if fraud:
            opened = (placed + timedelta(hours=random.randint(1, 60))).isoformat()
            disputes.append({"key": key, "value": {"dispute": {"order_id": f"o-{number}", "opened_at": opened}}})
    create_topics(deployment.kafka, deployment.topic("orders"), deployment.topic("chargebacks"), partitions=2)
    deployment.send("orders", orders)
    deployment.send("chargebacks", sorted(disputes, key=lambda one: one["value"]["dispute"]["opened_at"]))


def read_framed(deployment, registry, suffix):
    read = AvroDeserializer(SchemaRegistryClient({"url": registry}))
    context = SerializationContext(deployment.topic(suffix), MessageField.VALUE)
    return [read(message.value(), context) for message in deployment.messages(suffix)]


def test_the_walkthrough_gives_equal_results_from_the_worker_and_the_replay(
    deployment, registry, registry_proxy, monkeypatch
):
    fill_topics(deployment, registry)
    ours = {"localhost:9092": deployment.kafka, "http://localhost:8081": registry_proxy.url, "fraud": deployment.name}
    ours |= {name: deployment.topic(name) for name in ("orders", "chargebacks")}
    monkeypatch.chdir(deployment.folder)

    outputs = {}
    for line in "".join(blocks("sh")).replace("\\\n", "").splitlines():
        _, command, *arguments = (ours.get(word, word) for word in shlex.split(line))
        registry_proxy.fault = (503, b"") if command == "replay" else None
        done = (driftwake if command == "run" else deployment.cli)(command, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        outputs[command] = done.stdout
        if command == "init":
            Path("shop.toml").write_text(Path("shop.toml").read_text() + "".join(blocks("toml")))

    proposed, table = blocks("text")
    assert outputs["init"] == proposed
    assert "0 failures, 0 warnings" in outputs["check"], outputs["check"]
    assert sorted(table.split()) == sorted(outputs["check"].split("\n\n")[1].split()), outputs["check"]
    predictions, flags = (read_framed(deployment, registry, suffix) for suffix in ("predictions", "drift-flags"))
    assert len(predictions) == ORDERS and flags
    assert comparable(predictions) == comparable(lines(Path("rehearsal/predictions.jsonl")))
    assert comparable(flags) == comparable(lines(Path("rehearsal/flags.jsonl")))
    assert deployment.messages("dead-letter") == []
    alerts = [one for one in predictions if one["label"] == "chargeback"]
    reasons = {reason["name"] for one in alerts for reason in one["reasons"]}
    assert {one["threshold"] for one in alerts} == {0.3} and "payment.amount" in reasons and reasons < {*table.split()}
    assert not {one["cause"] for one in lines(Path("rehearsal/events.jsonl"))} & {*GUARD_CAUSES}
    assert all(
        one["scores"]["recall"] > 0.6 and one["scores"]["precision"] > 0.6 for one in deployment.inspect()["partitions"]
    )
    assert json.loads(Path("rehearsal/summary.json").read_text())["rows"] == ORDERS


def test_records_of_a_new_schema_wait_through_an_outage_of_the_registry(deployment, registry, registry_proxy):
    schemas = record_of(x="int"), record_of(x="int", y="int")
    ids = [register(registry, deployment.name, schema) for schema in schemas]

    def send(version, numbers):
        value = avro(schemas[version], {"x": 1, "y": 2}, ids[version])
        deployment.send("features", [{"key": str(number), "value": value} for number in numbers])

    settings = {
        "format": "json",
        "feature_format": "registry",
        "features_field": ".",
        "schema_registry_url": registry_proxy.url,
    }
    with deployment.worker(**settings) as worker:
        send(0, range(10))
        worker.wait_until_caught_up()
        registry_proxy.fault, registry_proxy.requests = (503, b""), 0
        send(0, range(10, 20))
        send(1, range(20, 30))
        wait_until(lambda: registry_proxy.requests >= 2, "the worker to ask again")
        assert len(deployment.messages("predictions")) == 20
        registry_proxy.fault = None
    assert [one["id"] for one in deployment.read("predictions")] == list(map(str, range(30)))
    assert deployment.messages("dead-letter") == []
