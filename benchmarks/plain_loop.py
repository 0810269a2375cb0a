"""The worker's peer: River's forest in a plain consumer loop, with a dict for a join and no guarantees.

python -m benchmarks.plain_loop BOOTSTRAP NAME ROWS prints the seconds from its first record to its last.
"""

import sys
import time

import msgspec
from confluent_kafka import Consumer, Producer
from river.forest import ARFClassifier


def main(bootstrap: str, name: str, rows: int) -> float:
    quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": "plain-" + name, "auto.offset.reset": "earliest", **quick}
    )
    consumer.subscribe([f"{name}.features", f"{name}.labels"])
    producer, forest = Producer({"bootstrap.servers": bootstrap}), ARFClassifier(n_models=10, seed=1)
    waiting, labels, categories, learned, began = {}, {}, {}, 0, None
    while learned < rows:
        for message in consumer.consume(1000, 0.01):
            began = began or time.perf_counter()
            id, record = message.key(), msgspec.json.decode(message.value())
            if "features" in record:
                waiting[id] = {
                    column: float(categories.setdefault(value, len(categories)) if isinstance(value, str) else value)
                    for column, value in record["features"].items()
                }
                answer = {"id": id.decode(), "probabilities": forest.predict_proba_one(waiting[id])}
                producer.produce(f"{name}.predictions", msgspec.json.encode(answer), id)
            else:
                labels[id] = record["label"]
            if id in waiting and id in labels:
                forest.learn_one(waiting.pop(id), labels.pop(id))
                learned += 1
        producer.poll(0)
    producer.flush()
    seconds = time.perf_counter() - began
    consumer.close()
    return seconds


if __name__ == "__main__":
    print(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
