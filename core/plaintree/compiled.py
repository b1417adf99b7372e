"""Decorators for compiled kernels.

Kernels are serial and release the GIL; callers run them under threads. Numba's own parallel mode aborts the process
when two callers enter it at once.
"""

import gc
import hashlib
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

int64 = cast(Callable[[Any], int], np.int64)
"""A cast for kernels. Around a literal, it also stops Numba from compiling the callee again for that value."""
uint32 = cast(Callable[[Any], int], np.uint32)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return _compile(function, _nrt=True)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. Reference counting is off: it must not allocate or return arrays."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True)


def allocating(function: Function) -> Function:
    """Like `inner`, but it may allocate and return arrays."""
    return _compile(function, _nrt=True, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """Like `inner`, for a few lines in the middle of a hot loop."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


def when_compiling(action: Callable[[], object]) -> AbstractContextManager[object]:
    """Within the block, `action` is called before each compilation. A kernel that is in the cache needs none."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            action()

        def on_end(self, _: object) -> None:
            pass

    return cast("AbstractContextManager[object]", event.install_listener("numba:compile", Listener()))


def is_cached_on_disk(compiled: Callable[..., Any]) -> bool:
    """Whether what one process compiles of this kernel serves the others."""
    return cast(Any, compiled).stats.cache_path is not None


class _Pipeline(Compiler):  # type: ignore[misc]
    """Numba's own, without two costs that are 40% of the wait for a first fit."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if self.state.flags.no_cpython_wrapper:
            self.state.library = _Fragment(self.state.targetctx.codegen(), function.__qualname__)
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _Fragment(JITCodeLibrary):  # type: ignore[misc]
    """An inner function's LLVM code, which is only linked into its callers.

    Numba would optimise it and make its machine code, and do both again in each caller up to the kernel.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # There is no machine code to write that into.

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _compile(function: Function, **options: bool) -> Function:
    # Numba invalidates a cached kernel only when its own file changes. The cache key includes the kernel's name, so
    # a digest of the imported kernels' files in that name invalidates it when one of those changes too.
    imported = [
        value.py_func
        for value in function.__globals__.values()
        if is_jitted(value) and value.py_func.__module__ != function.__module__
    ]
    sources = "".join(callee.__qualname__ + _file_digest(inspect.getfile(callee)) for callee in imported)
    function.__qualname__ += "_" + hashlib.sha256(sources.encode()).hexdigest()[:8]
    jit = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=_Pipeline, **options)
    compiled = jit(function)
    if "no_cpython_wrapper" not in options:
        with suppress(RuntimeError):  # No folder is writable, so every process compiles for itself.
            compiled.enable_caching()
    # Numba would pickle a kernel by value, and a Dask worker would compile it again without the cache.
    address = f"{function.__module__}:{function.__name__}"
    compiled.__reduce_ex__ = lambda protocol: (resolve_name, (address,))
    return cast(Function, compiled)


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
