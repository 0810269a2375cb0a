"""Compiles the kernels of every learner, the drift detector and the Avro reader into the cache, for the image."""

from typing import get_args

from driftwake.drift.config import FlagConfig
from driftwake.formats.avro_batch import compile_avro_kernel
from driftwake.learning.config import LearnerConfig, LearnerName
from driftwake.learning.model import Model
from driftwake.pipeline.task import compile_kernels

compile_avro_kernel()
for learner in get_args(LearnerName):
    config = LearnerConfig(learner=learner)
    compile_kernels(config, FlagConfig())
    # diwe-paper takes a training set whole, in a kernel that no stream runs.
    Model(config).warm_start([({"x": 0.0}, "a"), ({"x": 1.0}, "b")])
