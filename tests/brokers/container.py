"""Apache Kafka in a container."""

import os
import shutil
from contextlib import closing, contextmanager

from tests.brokers.local import TEST_PROPERTIES


def docker_answers():
    if not (shutil.which("docker") or os.environ.get("DOCKER_HOST")):
        return False
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def container_kafka():
    from testcontainers.community.kafka import KafkaContainer
    from testcontainers.core.config import testcontainers_config

    # The reaper's own port would be published on every interface; the `finally` below does its job.
    testcontainers_config.ryuk_disabled = True
    container = KafkaContainer().with_kraft()
    for key, value in TEST_PROPERTIES.items():
        container.with_env("KAFKA_" + key.upper().replace(".", "_"), str(value))
    # `with_bind_ports` takes no address, but `ports` goes to Docker as it is: any free port, on loopback.
    container.ports[str(container.port)] = ("127.0.0.1", None)
    try:
        container.start(timeout=180)
        yield container.get_bootstrap_server()
    finally:
        container.stop()
