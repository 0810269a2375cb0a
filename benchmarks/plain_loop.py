"""The worker's baseline: River's forest in a plain consumer loop, with a dict for a join and no guarantees.

python -m benchmarks.plain_loop BOOTSTRAP NAME ROWS FORMAT prints the seconds from its first record to its last.
"""

import json
import sys
import time
from collections.abc import Callable
from io import BytesIO
from uuid import uuid4

import msgspec
from confluent_kafka import Consumer, Producer
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from river.forest import ARFClassifier

from driftwake.formats.schemas import INPUT_SCHEMAS, own_schema

ANSWER = parse_schema(
    {
        "type": "record",
        "name": "Answer",
        "fields": [
            {"name": "id", "type": "string"},
            {"name": "probabilities", "type": {"type": "map", "values": "double"}},
        ],
    }
)


def reader(format: str, kind: str) -> Callable[[bytes], dict]:
    schema = parse_schema(json.loads(own_schema(kind)))
    return msgspec.json.decode if format == "json" else lambda value: schemaless_reader(BytesIO(value), schema)


def write_avro(answer: dict) -> bytes:
    schemaless_writer(stream := BytesIO(), ANSWER, answer)
    return stream.getvalue()


def main(bootstrap: str, name: str, rows: int, format: str) -> float:
    readers = {f"{name}.{kind}s": reader(format, kind) for kind in INPUT_SCHEMAS}
    write = msgspec.json.encode if format == "json" else write_avro
    quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": f"plain-{uuid4()}", "auto.offset.reset": "earliest", **quick}
    )
    consumer.subscribe(list(readers))
    producer, forest = Producer({"bootstrap.servers": bootstrap}), ARFClassifier(n_models=10, seed=1)
    waiting, labels, categories, learned, began = {}, {}, {}, 0, None
    while learned < rows:
        for message in consumer.consume(1000, 0.01):
            began = began or time.perf_counter()
            id, record = message.key(), readers[message.topic()](message.value())
            if "features" in record:
                waiting[id] = {
                    column: float(categories.setdefault(value, len(categories)) if isinstance(value, str) else value)
                    for column, value in record["features"].items()
                }
                answer = {"id": id.decode(), "probabilities": forest.predict_proba_one(waiting[id])}
                producer.produce(f"{name}.predictions", write(answer), id)
            else:
                labels[id] = record["label"]
            if id in waiting and id in labels:
                forest.learn_one(waiting.pop(id), labels.pop(id))
                learned += 1
        producer.poll(0)
    producer.flush()
    seconds = time.perf_counter() - began
    consumer.close()
    producer.close()
    return seconds


if __name__ == "__main__":
    print(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]))
