"""Compiles kernels with numba, from outside, and keeps the machine code between runs."""

import hashlib
import json
import pickle
import threading
from collections.abc import Callable, Iterator
from itertools import combinations
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError
from numba.extending import intrinsic, overload

from marl.core.kernel import KERNELS
from marl.errors import RunError
from marl.runtime.checkpoint import arrays_in

T = TypeVar("T")

UNTUNED = "[]"  # the `axes` that promise nothing
_CACHE_LINE = 64
_SHORT_AXIS = 5  # the longest that is worth unrolling
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

_lock = threading.Lock()
_registered: set[Callable[..., object]] = set()
_compiled: dict[str, Callable[..., Any]] = {}


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a kernel only to be inlined, which spares a large method much of its wait.

    numba would optimise each kernel with all that it calls, and emit machine code that never runs.
    If it ever stops calling this hook, kernels are merely compiled in that slow way.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr
        self._shared_module = self._final_module.clone()  # what callers link with
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class _KernelCompiler(Compiler):  # type: ignore[misc]
    thorough = False  # as asked of the `compiled` that is under way

    def compile_extra(self, function: FunctionType) -> Any:
        if not self.thorough:
            self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__name__)
        return super().compile_extra(function)


def code_size(*kernels: Callable[..., object]) -> int:
    """Roughly the bytes of Python code in these kernels and those that they call."""
    return sum(map(len, _ingredients(kernels, set())))


def compiled(
    function: Callable[..., Any], *arguments: Any, thorough: bool = False
) -> Callable[..., Any]:
    """`function` as machine code that releases the GIL, for arguments of exactly these types.

    `thorough` optimises each kernel by itself too: a longer wait, for a tenth more speed.

    numba notices edits only to a function's own file, and two processes that add different entries
    to one index can mix them up. So each entry gets an index of its own, named after everything
    that went into it. numba puts it beside the source, or else in the user's cache folder.
    """
    signature = tuple(map(numba.typeof, arguments))
    digest = hashlib.sha256(Path(__file__).read_bytes())
    digest.update(repr((signature, _field_names(arguments), thorough)).encode())
    for part in _ingredients(function, set()):
        digest.update(part)
    name = f"{function.__name__}_{digest.hexdigest()[:24]}"
    with _lock:
        if name not in _compiled:
            for kernel in set(KERNELS) - _registered:
                _register(kernel)
            function.__qualname__, _KernelCompiler.thorough = name, thorough
            try:
                _compiled[name] = _compile(function, signature, cache=True)
            except RunError:
                raise
            except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
                # No folder can be written, the disk is full, or the entry is damaged.
                _compiled[name] = _compile(function, signature, cache=False)
        return _compiled[name]


def _register(kernel: Callable[..., object]) -> None:
    options = {"forceinline": True, "pipeline_class": _KernelCompiler, **_OPTIONS}
    overload(kernel, jit_options=options, strict=False)(lambda *_, **__: KERNELS[kernel])
    _registered.add(kernel)


def _compile(function: Callable[..., Any], signature: Any, *, cache: bool) -> Any:
    dispatcher = numba.njit(function, nogil=True, cache=cache, **_OPTIONS)
    # A short row of a message fits one vector instruction only with SLP vectorisation, for which
    # numba has no option per function. It changes the speed alone.
    before, numba.config.SLP_VECTORIZE = numba.config.SLP_VECTORIZE, 1
    try:
        dispatcher.compile(signature)
    except NumbaError as error:
        raise RunError(
            "numba cannot compile this method: mark every function that it calls with @kernel, or"
            f" take the mark off to run it as plain Python. {error}"
        ) from error
    finally:
        numba.config.SLP_VECTORIZE = before
    return dispatcher.get_overload(signature)


def _field_names(value: object) -> object:
    if not isinstance(value, tuple):
        return None
    return getattr(value, "_fields", ()), list(map(_field_names, value))


def _ingredients(value: Any, visited: set[object]) -> Iterator[bytes]:
    """The code and constants that compiling `value` bakes in, through every kernel it calls."""
    if isinstance(value, CodeType):
        yield value.co_code + repr(value.co_names).encode()
        yield from _ingredients(value.co_consts, visited)
    elif isinstance(value, FunctionType) and value not in visited:
        visited.add(value)
        yield from _ingredients(KERNELS.get(value), visited)
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        yield from _ingredients((value.__code__, value.__defaults__, cells), visited)
        for used in _globals_used(value):
            if not isinstance(used, FunctionType) or used in KERNELS:
                yield from _ingredients(used, visited)
    elif isinstance(value, Dispatcher):  # a user's own compiled function
        yield from _ingredients(value.py_func, visited)
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, visited)
    elif isinstance(value, np.ndarray):
        yield pickle.dumps(value)
    elif isinstance(value, type):
        yield repr((value, getattr(value, "_fields", ()))).encode()
    elif isinstance(value, int | float | complex | str | np.generic | None):
        yield repr(value).encode()


def _globals_used(function: FunctionType) -> list[object]:
    """The globals that `function` may name, directly or as attributes of a module."""
    names = _names(function.__code__)
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(value) for value in used if isinstance(value, ModuleType)]
    return used + [module[name] for module in modules for name in names if name in module]


def _names(code: CodeType) -> list[str]:
    inner = [const for const in code.co_consts if isinstance(const, CodeType)]
    return [*code.co_names, *(name for const in inner for name in _names(const))]


def tuned(value: T) -> tuple[T, str]:
    """A copy of nested named tuples of arrays, aligned for vector instructions, and its `axes`.

    If arrays overlap, a copy would part them, so `value` itself comes back, with `UNTUNED`.
    """
    arrays = [array for _, array in arrays_in(value, "")]
    if any(np.may_share_memory(a, b) for a, b in combinations(arrays, 2)):
        return value, UNTUNED
    return _aligned(value), json.dumps(_short_axes(value))


def _aligned(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_aligned, value))
    if not isinstance(value, np.ndarray):
        return value
    memory = np.empty(value.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
    copy[...] = value
    return copy


def _short_axes(value: Any) -> list[Any]:
    """The length of each short axis but the first, and 0 for the others, nested like `value`."""
    if isinstance(value, tuple):
        return [_short_axes(item) for item in value]
    if isinstance(value, np.ndarray) and value.ndim:
        return [0, *(length * (length <= _SHORT_AXIS) for length in value.shape[1:])]
    return []


def _typed_borrow(_: Any, value: Any, axes: Any) -> Any:
    """`borrow(value, axes)` returns `value`, nested tuples of arrays that the caller keeps alive.

    The result has no reference counts, which cost a small team more than its arithmetic does.
    `axes` is `UNTUNED` or a constant from `tuned`. Its lengths become constants in the machine
    code, so that loops over them unroll, and the calling function's arrays are declared not to
    overlap, so that those loops can keep values in registers.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        lengths = json.loads(axes.literal_value)
        for argument in builder.function.args if lengths else ():
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        return _borrowed(context, builder, value, arguments[0], lengths)

    return value(value, axes), generate


def _borrowed(context: Any, builder: Any, kind: Any, value: Any, lengths: list[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        items = [
            _borrowed(
                context, builder, item, builder.extract_value(value, k), lengths and lengths[k]
            )
            for k, item in enumerate(kind)
        ]
        return context.make_tuple(builder, kind, items)
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = cgutils.get_null_value(array.meminfo.type)
    for axis, length in enumerate(lengths):
        if length:
            constant = context.get_constant(types.intp, length)
            array.shape = builder.insert_value(array.shape, constant, axis)
    return array._getvalue()


borrow = intrinsic(prefer_literal=True)(_typed_borrow)
# A loop holds `borrow` in its closure, which numba pickles into the key of its cache. With the
# random name that numba would give it, no process could find what an earlier one compiled.
borrow._set_uuid(f"{__name__}.borrow")
