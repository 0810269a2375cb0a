"""Runs a rendered pod as a process: what the kubelet and the image would give it is laid out under one folder."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

import driftwake
from driftwake.learning.kernel_cache import cache_root, source_hash
from tests.brokers import compile_once, wait_until
from tests.deploy.tools import ROOT, pod_of


class Pod:
    """The chart's pod, with its image and volumes as folders under `root`."""

    def __init__(self, root, manifests, secrets, learner):
        """`secrets` maps each Secret's name to its keys and their text."""
        self._root, self._secrets = root, secrets
        self._spec = pod_of(manifests)["spec"]
        (self.container,) = self._spec["containers"]
        self.name = manifests["StatefulSet"]["metadata"]["name"] + "-0"
        self._build_image_tree(learner)
        volumes = {volume["name"]: volume for volume in self._spec["volumes"]}
        for claim in manifests["StatefulSet"]["spec"].get("volumeClaimTemplates", ()):
            volumes[claim["metadata"]["name"]] = {"emptyDir": {}}  # A new claim is empty, and fsGroup may write to it.
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in self.container["volumeMounts"]}
        self._mounted = re.compile(f'(^|")(?={"|".join(mounts)})')
        for path, volume in mounts.items():
            self._path(path).mkdir(parents=True)
            for name, text in self._files(volume, manifests).items():
                self._path(f"{path}/{name}").write_text(self._rooted(text), encoding="utf-8")
        self._chmod(0o555)
        for path, volume in mounts.items():
            if "emptyDir" in volume:
                self._path(path).chmod(0o1777)

    @property
    def log(self):
        return self._path("/tmp/log").read_text()

    @contextmanager
    def running(self):
        with self._path("/tmp/log").open("w") as log:
            process = self._start([self._path("/opt/driftwake/bin/driftwake"), *self.container["args"]], log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            print(self.log)
            self._chmod(0o755)  # or a plain user's pytest could not clear the folder

    def wait_for_log(self, process, text):
        wait_until(lambda: text in self.log or "compiling" in self.log or process.poll() is not None, repr(text))
        assert text in self.log

    def execute(self, *command):
        """As `kubectl exec` does. Gives the exit code and the output."""
        process = self._start(command, subprocess.PIPE)
        output = process.communicate(timeout=120)[0]
        return process.returncode, output

    def _start(self, command, output):
        environment = {
            "PATH": f"{self._path('/opt/driftwake/bin')}:{os.environ['PATH']}",
            "HOME": str(self._root),
            "TMPDIR": str(self._path("/tmp")),
            "PYTHONPATH": str(self._path("/site-packages")),
            "NUMBA_CPU_NAME": get_host_cpu_name(),
            **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
            **{variable["name"]: self._value(variable) for variable in self.container["env"]},
            "DRIFTWAKE_HTTP_HOST": "127.0.0.1",  # The only setting that is not the chart's.
        }
        if os.getuid() == 0:
            # The interpreter may be in root's home, so the right to read anything is kept, and no other.
            user = "--reuid={runAsUser} --regid={runAsGroup}".format(**self._spec["securityContext"]).split()
            reading = [f"--{kind}-caps=-all,+dac_read_search" for kind in ("inh", "ambient")]
            command = ["setpriv", *user, "--clear-groups", *reading, *command]
        return subprocess.Popen(
            command, env=environment, cwd=self._path("/tmp"), stdout=output, stderr=subprocess.STDOUT, text=True
        )

    def _build_image_tree(self, learner):
        source, package = Path(driftwake.__file__).parent, self._path("/site-packages/driftwake")
        home = self._path("/opt/driftwake")
        compile_once(learner)
        shutil.copytree(source, package)
        shutil.copytree(ROOT / "schemas", package / "schemas")
        for folder in "bin", "venv/bin":
            (home / folder).mkdir(parents=True)
        shutil.copy(ROOT / "docker/driftwake", home / "bin")
        shutil.copy(Path(sys.executable).with_name("driftwake"), home / "venv/bin")
        # This machine's kernels stand in for the image's, to save minutes.
        for key in set(map(source_hash, source.rglob("*.py"))):
            if (kernels := cache_root() / key).is_dir():
                shutil.copytree(kernels, home / "kernels" / get_host_cpu_name() / key)

    def _files(self, volume, manifests):
        if "configMap" in volume:
            assert volume["configMap"]["name"] == manifests["ConfigMap"]["metadata"]["name"]
            return manifests["ConfigMap"]["data"]
        secrets = [source["secret"] for source in volume.get("projected", {}).get("sources", ())]
        return {item["path"]: self._secrets[one["name"]][item["key"]] for one in secrets for item in one["items"]}

    def _value(self, variable):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return self.name
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self._secrets[name][key]
        return self._rooted(variable["value"])

    def _chmod(self, mode):
        for path in self._root, *self._root.rglob("*"):
            if not path.is_symlink():
                path.chmod(mode)

    def _path(self, inside):
        return self._root / inside.lstrip("/")

    def _rooted(self, text):
        return self._mounted.sub(lambda found: f"{found[1]}{self._root}", text)
