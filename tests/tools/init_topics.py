"""Topics in memory for `init`'s inference, and the shapes of records that its tests share."""

import json
from datetime import UTC, datetime
from random import Random

from confluent_kafka import murmur2

from driftwake.records import Side
from driftwake.tools.init.inference import infer
from driftwake.tools.init.proposal import Proposal
from driftwake.tools.init.topic_sample import TopicSample

START = 1_740_787_200_000
MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
LOADED = START + 400 * DAY
"""The Kafka timestamp of a record that has none of its own, as after a bulk load."""


class Message:
    def __init__(self, record, partition, offset):
        self._record, self._partition, self._offset = record, partition, offset

    def key(self):
        return _bytes(self._record.get("key"))

    def value(self):
        return _bytes(self._record["value"])

    def headers(self):
        return [(name, _bytes(value)) for name, value in self._record.get("headers", {}).items()]

    def timestamp(self):
        return 1, self._record.get("timestamp", LOADED)

    def partition(self):
        return self._partition

    def offset(self):
        return self._offset


def _bytes(data):
    return json.dumps(data).encode() if isinstance(data, dict) else data.encode() if isinstance(data, str) else data


def topic(side, name, records, partitions=1):
    messages = [
        Message(one, murmur2(_bytes(one.get("key") or str(offset)), partitions), offset)
        for offset, one in enumerate(records)
    ]
    return TopicSample(side, name, partitions, [messages], len(messages))


def proposed(features, labels, *, names=("payments", "chargebacks"), partitions=(1, 1), fetch=None, **given):
    """The proposal, which must decode every record."""
    proposal = Proposal(given)
    sample = infer(proposal, list(map(topic, Side, names, (features, labels), partitions)), fetch)
    assert proposal.doubts or not sample.rejections, sample.rejections[0]
    return proposal


def doubted(proposal):
    return {doubt.setting: doubt for doubt in proposal.doubts}


def iso(time):
    return datetime.fromtimestamp(time / 1000, UTC).isoformat()


def at(n):
    """The time of payment n."""
    return START + n * HOUR + n * 7919 % 60_000


def payments(count=600, more=lambda n: {}, key=lambda n: f"card-{n % 40}"):
    random = Random(1)
    return [
        {
            "key": key(n),
            "value": {"id": f"p{n}", "created_at": iso(at(n)), "amount": random.randrange(9000) / 100, **more(n)},
        }
        for n in range(count)
    ]


def chargebacks(numbers=range(0, 560, 7), more=lambda n: {}, key=lambda n: f"card-{n % 40}", delay=lambda n: DAY):
    return [
        {"key": key(n), "value": {"payment_id": f"p{n}", "opened_at": iso(at(n) + delay(n)), **more(n)}}
        for n in sorted(numbers, key=lambda n: at(n) + delay(n))
    ]
