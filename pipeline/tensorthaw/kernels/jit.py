"""How every kernel is compiled: on first use, cached on disk, and free of the GIL.

An array made inside a kernel, or an integer literal passed from one kernel to another, adds a compilation of
its own. So the kernels that most jobs need are plain loops over arrays that their callers make.

Kernels are plain `numba.njit(cache=True)` functions. What this adds rests on these behaviours of Numba, which
its manual doesn't promise, and which tests/kernels/test_jit.py names:

- a dispatcher loads or compiles each new signature through its `compile`, and takes one from `add_overload`;
- a cache's files are named after the function's `__qualname__`;
- `numba.config.CACHE_DIR` is read when a function is decorated.
"""

import functools
import hashlib
import os
import re
import stat
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_DIGITS = 12
_IMPORT = re.compile(rf"^from ({re.escape(__package__)}[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_PATIENCE = 60
"""The seconds to wait for another process's compilation, which may have been suspended."""
_compiling = threading.RLock()


def kernel(function: Callable[..., Any]) -> Any:
    return _Kernel(function)


class _Kernel:
    """Stands for Numba's dispatcher, so that a command which calls no kernel doesn't import Numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)

    @functools.cached_property
    def dispatcher(self) -> Any:
        return _dispatcher(self.__wrapped__)  # type: ignore[attr-defined]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.dispatcher(*arguments, **named)

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]


def _dispatcher(function: Callable[..., Any]) -> Any:
    import locket
    import numba

    _register_type()
    # Numba names a cache after its function, and notices a change to that function's own file only.
    function.__qualname__ = f"{function.__name__}_{_sources_digest(function.__code__.co_filename)}"
    cached = _with_cache(function)
    if cached is None:  # no folder can be written, so each process compiles
        return numba.njit(function, **_OPTIONS)
    if cached is function:  # NUMBA_DISABLE_JIT
        return function
    load_or_compile, folder = cached.compile, Path(cached.stats.cache_path)

    def compile_with_repair(signature: Any) -> Any:
        _remove_cache(function, folder, keep=function.__qualname__)
        try:
            return load_or_compile(signature)
        except Exception:  # a damaged pickle can raise anything
            if cached.stats.cache_misses[signature]:  # the cache was read without error
                raise
            _remove_cache(function, folder)
            return load_or_compile(signature)

    def compile_under_lock(signature: Any) -> Any:
        # Two processes that add different signatures to one cache at once can each end up with the other's
        # code. Threads take turns first, since one kernel's compilation takes the locks of those it calls.
        with _compiling:
            if signature not in cached.overloads:
                with suppress(OSError, locket.LockError):  # a full disk, or a file system without locks
                    folder.mkdir(parents=True, exist_ok=True)
                    lock = folder / f"{function.__module__}.{function.__name__}.lock"
                    with locket.lock_file(str(lock), timeout=_PATIENCE):
                        return compile_with_repair(signature)
            if signature not in cached.overloads:
                uncached = numba.njit([signature], **_OPTIONS)(function)
                cached.add_overload(uncached.overloads[signature])
            return load_or_compile(signature)

    cached.compile = compile_under_lock
    return cached


@functools.cache
def _register_type() -> None:
    """Let one kernel call another."""
    from numba import typeof
    from numba.extending import typeof_impl

    typeof_impl.register(_Kernel)(lambda kernel, _: typeof(kernel.dispatcher))


@functools.cache
def _sources_digest(file: str) -> str:
    """Of a kernel's own file, and of all files of kernels that it imports, directly or not."""
    room, sources, waiting = Path(__file__).parent, {}, [Path(file)]
    while waiting:
        with suppress(OSError):  # a kernel typed into a prompt has no file, and no cache either
            if (path := waiting.pop()) not in sources:
                sources[path] = path.read_bytes()
                for module, names in _IMPORT.findall(sources[path].decode()):
                    parts = module.removeprefix(__package__).split(".")[1:]
                    stems = [room.joinpath(*parts, name) for name in ("", *re.findall(r"\w+", names))]
                    waiting += [stem.with_suffix(".py") for stem in stems]
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:_DIGITS]


def _remove_cache(function: Callable[..., Any], folder: Path, keep: str | None = None) -> None:
    """Delete a kernel's files, of any version of the sources, but for those with `keep` in their names."""
    module = Path(function.__code__.co_filename).stem
    for file in folder.glob(f"{module}.{function.__name__}_{'[0-9a-f]' * _DIGITS}-*.nb[ic]"):
        if keep is None or keep not in file.name:
            file.unlink(missing_ok=True)


def _with_cache(function: Callable[..., Any]) -> Any:
    """With a cache beside the install or in the home folder, as Numba has it, or else a temporary one."""
    import numba

    with suppress(RuntimeError):
        return numba.njit(function, cache=True, **_OPTIONS)
    usual = numba.config.CACHE_DIR
    try:
        numba.config.CACHE_DIR = _private_folder()
        return numba.njit(function, cache=True, **_OPTIONS)
    except (OSError, RuntimeError):
        return None
    finally:
        numba.config.CACHE_DIR = usual


def _private_folder() -> str:
    """A cache holds code, so one that somebody else could have written is refused."""
    user = os.getuid() if os.name == "posix" else None
    folder = os.path.join(tempfile.gettempdir(), f"tensorthaw-kernels-{user}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if found.st_uid != user or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionError(folder)
    return folder
