"""The on-disk cache of compiled kernels: its folder, and the key under which a file's kernels are kept."""

import ast
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching

_PACKAGE = __name__.partition(".")[0]
_SOURCE_ROOT = Path(__file__).parents[__name__.count(".")]
"""The folder that holds the top-level package, however deep this module lies in it."""
_numba: Any = numba


def enable_cache(dispatcher: Any) -> None:
    """Keep a kernel's compiled code on disk, if any folder can be written."""
    if cache_root() is None:
        return
    # numba reads its locators at this call. The setting is put back for the user's own functions.
    previous = _numba.config.CACHE_LOCATOR_CLASSES
    _numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{_Locator.__name__}"
    try:
        dispatcher.enable_caching()
    finally:
        _numba.config.CACHE_LOCATOR_CLASSES = previous


class _Locator(caching.InTreeCacheLocator):
    """The folder of a file's compiled kernels. It depends on the source alone, and not on where that is installed."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        _numba.core.caching.InTreeCacheLocator.__init__(self, function, file)
        self._cache_path = f"{cache_root()}/{source_hash(Path(file))}"


@cache
def cache_root() -> Path | None:
    """The kernel cache's folder: the first writable of NUMBA_CACHE_DIR, the user's cache and a temporary folder.

    None if there is none, and then nothing is cached.
    """
    for folder in _cache_folders():
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _cache_folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen)
    with suppress(RuntimeError):  # a user with no home
        yield platformdirs.user_cache_path("driftwake") / "kernels"
    with suppress(OSError):
        temporary = Path(tempfile.gettempdir()) / f"driftwake-kernels-{os.getuid()}"
        temporary.mkdir(mode=0o700, exist_ok=True)
        # Cached code is executed, so a folder that another user created is unsafe.
        if temporary.lstat().st_uid == os.getuid():
            yield temporary


@cache
def source_hash(path: Path) -> str:
    """The cache key of a file's kernels: a hash of the file and of all that it imports from this package.

    numba's own check covers only the kernel's file, so it misses an edit to a callee in another.
    """
    sources, unread = {path}, [path]
    while unread:
        found = _imports(unread.pop()) - sources
        sources |= found
        unread += found
    return hashlib.sha256(b"".join(source.read_bytes() for source in sorted(sources))).hexdigest()[:16]


@cache
def _imports(path: Path) -> frozenset[Path]:
    """The files of this package that a file imports. A package is its `__init__.py`, which may re-export a kernel."""
    modules = [module for node in _import_statements(ast.parse(path.read_bytes())) for module in _modules(node, path)]
    files = (file for module in modules for file in (module / "__init__.py", module.parent / f"{module.name}.py"))
    return frozenset(file for file in files if file.is_file())


def _import_statements(node: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    """The imports that bind a module's globals, also under `if` or `try`. A kernel finds its callees among those."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _import_statements(child)


def _modules(node: ast.Import | ast.ImportFrom, importer: Path) -> Iterator[Path]:
    """The paths, without a suffix, of the modules of this package that a statement may refer to."""
    if isinstance(node, ast.Import):
        for parts in (alias.name.split(".") for alias in node.names):
            if parts[0] == _PACKAGE:  # `import a.b.c` also gives access to `a` and `a.b`
                yield from (_SOURCE_ROOT.joinpath(*parts[: end + 1]) for end in range(len(parts)))
        return
    parts = node.module.split(".") if node.module else []
    if node.level or parts[0] == _PACKAGE:
        module = (importer.parents[node.level - 1] if node.level else _SOURCE_ROOT).joinpath(*parts)
        yield module
        yield from (module / alias.name for alias in node.names)
