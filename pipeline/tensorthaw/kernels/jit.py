"""How every kernel is compiled: on first use, cached on disk, and free of the GIL."""

import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_DIGITS = 12
_PATIENCE = 60
"""The seconds to wait for another process's compilation, which may have been suspended."""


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

    @property
    def _numba_type_(self) -> Any:
        """What Numba takes this for when another kernel calls it."""
        return self.dispatcher._numba_type_

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined]


def _dispatcher(function: Callable[..., Any]) -> Any:
    import locket
    import numba
    from numba.core.compiler_lock import global_compiler_lock

    # Numba names a cache after its function, and notices a change to that function's own file only.
    function.__qualname__ = f"{function.__name__}_{_sources_digest(function.__code__.co_filename)}"
    compiled = _cached(function)
    if compiled is None:  # no folder can be written, so each process compiles
        return numba.njit(function, **_OPTIONS)
    if compiled is function:  # NUMBA_DISABLE_JIT
        return function
    alone = compiled.compile

    def in_turn(signature: Any) -> Any:
        # Two processes that add different signatures to one cache at once can each end up with the other's
        # code. Numba's own lock comes first, as it does when one kernel compiles another.
        with global_compiler_lock:
            if signature in compiled.overloads:
                return alone(signature)
            try:
                os.makedirs(folder := compiled.stats.cache_path, exist_ok=True)
                lock = os.path.join(folder, f"{function.__module__}.{function.__name__}.lock")
                with locket.lock_file(lock, timeout=_PATIENCE):
                    _remove_outdated(function, Path(folder))
                    return alone(signature)
            except (OSError, locket.LockError):  # such as a full disk, or a file system without locks
                compiled._cache.disable()
                return alone(signature)

    compiled.compile = in_turn
    compiled._compilation_chain_init_hook = lambda: None  # it imports other packages' extensions of Numba
    compiled._cache.load_overload = functools.partial(_loaded, compiled._cache)
    return compiled


@functools.cache
def _sources_digest(file: str) -> str:
    """Of a kernel's own file, and of all kernels that it may call."""
    digest = hashlib.sha256()
    for source in (Path(file), *sorted(Path(__file__).parent.rglob("*.py"))):
        with suppress(OSError):  # a kernel typed into a prompt has no file, and no cache either
            digest.update(source.read_bytes())
    return digest.hexdigest()[:_DIGITS]


def _remove_outdated(function: Callable[..., Any], folder: Path) -> None:
    module = Path(function.__code__.co_filename).stem
    for file in folder.glob(f"{module}.{function.__name__}_{'[0-9a-f]' * _DIGITS}-*.nb[ic]"):
        if function.__qualname__ not in file.name:
            file.unlink(missing_ok=True)


def _loaded(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own `load_overload` first imports its whole compiler. Loaded code needs only the runtime."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    try:
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)
    except Exception:  # a damaged pickle can raise anything
        cache.flush()
        return None


def _cached(function: Callable[..., Any]) -> Any:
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
