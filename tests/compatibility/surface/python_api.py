"""The public Python names, with their parameters and attributes."""

import inspect
from enum import Enum
from pathlib import Path

from msgspec import Struct

import driftwake
from driftwake import errors, estimators, loaded_model, records, testing

_MODEL_FILE = Path(__file__).parents[1] / "model-file-1" / "diwe.model"
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
_VARIADIC = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def python_names():
    facts = set()
    for module in driftwake, errors, estimators, loaded_model, records, testing:
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            facts.add(path)
            if inspect.isclass(value):
                facts.update(_class(value, path))
            elif callable(value):
                facts.update(_parameters(value, path))
    facts.update(instance_attributes(testing.Driver(learner="diwe"), "driftwake.testing.Driver"))
    facts.update(instance_attributes(driftwake.load(_MODEL_FILE), "driftwake.loaded_model.LoadedModel"))
    fitted = estimators.DiwEClassifier().fit([[0], [1]], ["low", "high"])
    return facts | set(instance_attributes(fitted, "driftwake.estimators.DiwEClassifier"))


def instance_attributes(instance, path):
    return (f"{path}().{name}" for name in dir(instance) if _is_public(name) and not hasattr(type(instance), name))


def _class(cls, path):
    yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[1:] if _is_public_base(base))
    if issubclass(cls, Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
        return
    if issubclass(cls, errors.DriftwakeError):
        yield f"{path}.exit_code = {cls.exit_code}"
    elif not issubclass(cls, Struct | testing.RunningWorker | loaded_model.LoadedModel):  # Users are given these.
        yield from _parameters(cls, path)
    own = {name for base in cls.__mro__ if base.__module__.startswith("driftwake") for name in vars(base)}
    routing = {name for name in own if name.endswith("_request")}  # Added by scikit-learn, and vary with its version.
    for name in filter(_is_public, own - routing):
        yield f"{path}.{name}"
        if inspect.isfunction(member := getattr(cls, name)):
            yield from _parameters(member, f"{path}.{name}")


def _parameters(function, path):
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    required = [one.name for one in parameters if one.default is one.empty and one.kind not in _VARIADIC]
    yield f"{path}() requires only: {', '.join(required)}".rstrip()
    for position, one in enumerate(parameters, 1):
        if one.kind in _VARIADIC:
            yield f"{path}({_VARIADIC[one.kind]})"
            continue
        if one.kind in _POSITIONAL:
            yield f"{path}(): parameter {position} is {one.name}"
        if one.kind is not one.POSITIONAL_ONLY:
            yield f"{path}({one.name}={'...' if one.default is one.empty else repr(one.default)})"


def _is_public(name):
    return not name.startswith("_")


def _is_public_base(base):
    return base.__name__ in (*errors.__all__, "Exception", "int", "Struct", "BaseEstimator", "ClassifierMixin")
