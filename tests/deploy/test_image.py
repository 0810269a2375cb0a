"""The checks of docker/ that need no container engine."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from driftwake.commands.app import _app
from tests.deploy.tools import ROOT

DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


@pytest.fixture
def launch(tmp_path):
    """Runs the image's launcher on a CPU of the given level, with a program that prints what it was given."""
    if sys.platform != "linux":
        pytest.skip("the image's launcher needs GNU cp")
    for folder in "bin", "venv/bin", "kernels/generic", "kernels/x86-64-v3", "tmp":
        (tmp_path / folder).mkdir(parents=True)
    for cpu in "generic", "x86-64-v3":
        (tmp_path / "kernels" / cpu / "kernel").write_text(cpu)
    shutil.copy(DOCKER / "driftwake", tmp_path / "bin")

    def script(path, text):
        (tmp_path / path).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / path).chmod(0o755)

    def launch(level, temporary="tmp"):
        script("bin/ld.so", f"echo '  {level}'")
        script(
            "venv/bin/driftwake", 'echo "$NUMBA_CPU_NAME,${NUMBA_CPU_FEATURES-unset},$(cat "$NUMBA_CACHE_DIR"/*),$1"'
        )
        environment = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "TMPDIR": str(tmp_path / temporary)}
        done = subprocess.run(["driftwake", "a $b"], env=environment, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return launch


def test_launcher_takes_the_best_kernels_that_the_cpu_runs_and_the_image_has(launch, tmp_path):
    assert launch("x86-64-v3") == "generic,,generic,a $b"
    for _ in "first start", "restart":
        assert launch("x86-64-v3 (supported, searched)") == "x86-64-v3,,x86-64-v3,a $b"
    shutil.rmtree(tmp_path / "kernels/x86-64-v3")
    assert launch("x86-64-v3 (supported, searched)") == "generic,,generic,a $b"


def test_launcher_says_that_it_needs_a_temporary_folder(launch):
    assert launch("x86-64-v3", "absent").endswith("add --tmpfs /tmp")


def test_all_that_the_dockerfile_copies_is_let_into_its_context():
    lines = re.findall(r"^COPY (?!--from)(.*) \S+$", (DOCKER / "Dockerfile").read_text(), re.MULTILINE)
    copied = {source for line in lines for source in line.split()}
    assert copied == set(re.findall("^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)


def test_compose_publishes_only_on_loopback_and_mounts_files_that_exist():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    volumes = [volume for service in SERVICES.values() for volume in service.get("volumes", ())]
    files = [volume.split(":")[0] for volume in volumes if isinstance(volume, str)]
    assert files
    assert all((DOCKER / file).is_file() for file in files)


def test_each_worker_of_compose_has_its_own_volume_on_a_folder_of_the_image_s_user():
    state_dir = SERVICES["worker"]["environment"]["DRIFTWAKE_STATE_DIR"]
    assert SERVICES["worker"]["volumes"] == [{"type": "volume", "target": state_dir}]
    last_stage = (DOCKER / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert re.search(rf"^RUN install -d -o (\d+) -g (\d+) {state_dir}\nUSER \1:\2$", last_stage, re.MULTILINE)


def test_commands_of_the_compose_file_parse_and_agree():
    stream, worker = (_app().parse_args(SERVICES[name]["command"])[1].arguments for name in ("stream", "worker"))
    assert (stream["name"], stream["bootstrap_servers"]) == (worker["name"], worker["bootstrap_servers"])
    (job,) = yaml.safe_load((DOCKER / "prometheus.yaml").read_text())["scrape_configs"]
    assert job["dns_sd_configs"][0]["port"] == int(worker["http_port"])
