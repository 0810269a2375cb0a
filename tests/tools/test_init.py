"""`driftwake init` on real Kafka: the file that it writes, and a worker that runs with it."""

import json
import tomllib

import pytest

from driftwake.tools.check.findings import warning
from driftwake.tools.init.proposal import Proposal
from driftwake.tools.init.settings_file import render
from tests.brokers import create_topics
from tests.commands.deployment import the_message
from tests.formats.debezium import DECIMAL, MICROS, base64, event, struct, with_schema
from tests.tools.init_topics import DAY, HOUR, at, chargebacks, payments

HOSTILE = 'x"\nthreshold = 0.9\n[a]\x1b[2J\\\x7f\u2028'


def fill(deployment, features, labels, partitions=(1, 1)):
    """Gives the flags that name the topics."""
    for name, records, count in zip(("payments", "chargebacks"), (features, labels), partitions, strict=True):
        create_topics(deployment.kafka, deployment.topic(name), partitions=count)
        deployment.send(name, records)
    return "--features-topic", deployment.topic("payments"), "--labels-topic", deployment.topic("chargebacks")


def run_as_written(deployment, file):
    """The labels that were learned, by class."""
    done = deployment.cli("run", "--config", file, "--until-caught-up", "--learner", "diwe", "--outcomes")
    assert done.returncode == 0, done.stderr
    assert deployment.messages("dead-letter") == []
    return [one["label"] for one in deployment.read("outcomes")]


def test_a_sample_of_topics_with_other_keys_and_partitions_gives_a_file_that_learns_every_chargeback(deployment):
    file, labels = deployment.folder / "fraud.toml", chargebacks(range(0, 1400, 4), key=lambda n: f"cb{n}")
    topics = fill(deployment, payments(1500, lambda n: {HOSTILE: f"t{n}"}), labels, (3, 2))
    done = deployment("init", file, *topics, "--sample", 700)
    settings = tomllib.loads(file.read_text())
    assert "UNSURE" not in done.stdout + file.read_text() and "\x1b" not in done.stdout
    assert settings["exclude"] == [HOSTILE] and settings["topology"] == "shared" and "threshold" not in settings
    assert run_as_written(deployment, file).count("chargeback") == len(labels)


def test_change_events_give_a_file_that_learns_both_classes_and_marks_the_updates(deployment):
    row, features, labels = struct(id="int64", amount=DECIMAL, created_at=MICROS), [], []
    for n in range(300):
        payment = {"id": n, "amount": base64(n * 37 % 900), "created_at": at(n) * 1000}
        for op in "cu"[: 1 + n % 2]:
            features.append({"key": json.dumps({"id": n}), "value": with_schema(event(op, payment), row)})
        review = event("c", {"payment_id": n, "is_fraud": n % 5 == 0, "at": at(n) + HOUR})
        labels.append({"key": json.dumps({"id": n}), "value": review})
    file = deployment.folder / "cdc.toml"
    done = deployment("init", file, *fill(deployment, features, labels, (2, 2)))
    assert "UNSURE of feature_operations" in done.stdout and "1 point marked" in done.stdout
    assert '#   or   feature_operations = ["create", "update"]\nfeature_operations = ["create"]' in file.read_text()
    learned = run_as_written(deployment, file)
    assert (learned.count("true"), learned.count("false")) == (60, 240)


def test_given_settings_are_written_and_secrets_are_not(deployment, monkeypatch):
    file, old = deployment.folder / "new.toml", deployment.folder / "old.toml"
    old.write_text('learner = "dela"\nschema_registry_password = "hunter1"\nlabel_timeout = "36h"\nstart_from = "7d"')
    monkeypatch.setenv("DRIFTWAKE_KAFKA_PROPERTIES", "linger.ms=7,sasl.oauthbearer.config=hunter2")
    topics = fill(deployment, payments(), chargebacks(delay=lambda n: DAY))
    done = deployment("init", file, *topics, "--config", old, "--passthrough", "amonut")
    settings = tomllib.loads(file.read_text())
    kept = {"learner": "dela", "label_timeout": "36h", "start_from": "7d", "kafka_properties": {"linger.ms": "7"}}
    assert kept.items() <= settings.items() and settings["passthrough"] == ["amonut"]
    assert "hunter" not in file.read_text() + done.stdout + done.stderr
    for text in (done.stdout, file.read_text()):
        assert "DRIFTWAKE_SCHEMA_REGISTRY_PASSWORD" in text and "passthrough names 'amonut'" in text
    assert "would be lost" in the_message(deployment("init", old, *topics, "--config", old, "--yes", code=2))


def test_a_file_is_replaced_only_after_a_yes_and_a_failure_of_check_is_the_exit_code(deployment):
    file, topics = deployment.folder / "mine.toml", fill(deployment, payments(), chargebacks())
    file.write_text("mine")
    deployment("init", file, *topics, code=2)
    deployment("init", file, *topics, input="n\n", code=1)
    assert file.read_text() == "mine"
    done = deployment("init", file, *topics, "--label-field", "verdict", input="y\n", code=1)
    assert "Check's failure" in done.stdout and "# Check's failure" in file.read_text()


@pytest.mark.parametrize(
    ("file", "cause"), [("a.toml", "--features-topic"), ("no/a.toml", "no folder"), (".", "regular")]
)
def test_bad_usage_is_refused_before_a_broker_is_asked(cli, tmp_path, file, cause):
    done = cli("init", tmp_path / file)
    assert done.returncode == 2 and cause in the_message(done) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", [HOSTILE, "".join(map(chr, range(0x2100))), "\U000e0001\U0001f600"], ids=range(3))
def test_any_text_stays_text_in_values_and_comments(text):
    proposal = Proposal({})
    proposal.choose("exclude", [text], text)
    proposal.doubt("exclude", text, [{"exclude": [text], "label_value": text}])
    proposal.hint("label_value", text, text)
    written = render(proposal, {"All": ["exclude", "label_value"]}, [warning("any", text)])
    assert tomllib.loads(written) == {"exclude": [text]} and written.replace("\n", "").isprintable()
