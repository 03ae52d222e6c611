"""From a loop in Python to machine code that XLA can call, through a cache on disk."""

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import llvmlite.binding as llvm
import numba
import platformdirs
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock

from fvjp._backends.native.runtime import dispatch, machine
from fvjp._backends.native.runtime.buffers import BufferType, View
from fvjp._backends.native.runtime.primitives import I64, OPTIONS, POINTER, Code

_ENTRY = "entry"
_engines: list[Any] = []
"""Each owns machine code that XLA may call for as long as the process lives."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _sources() -> str:
    """Changes with any loop, since one may call another, and with the compiler."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return _digest([path.read_bytes() for path in files], numba.__version__)


def cache_folder() -> Path:
    return Path(os.environ.get("FVJP_CACHE_DIR") or platformdirs.user_cache_dir("fvjp"))


def _cached(name: str, build: Callable[[], bytes]) -> bytes:
    """A file is used only if it is whole, and a folder that cannot be written costs only time."""
    build_key = _digest(_sources(), machine.NAME, machine.FEATURES, machine.CHECKS_BOUNDS)
    path = cache_folder() / build_key / name
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    content = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, name).write_bytes(hashlib.sha256(content).digest() + content)
            Path(folder, name).replace(path)
    return content


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(machine.NAME, machine.FEATURES, opt=3, jit=True)


def _load(content: bytes) -> int:
    """The address of an object file's entry."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(_ENTRY)


Wrapper = Callable[[Any, Callable[[Code, list[Any]], tuple[Any, Any]], Any], None]
"""Adds the entry to a module, given a way to call the function for its status and result."""


def module_of(function: Callable[..., Any], kinds: tuple[Any, ...], wrap: Wrapper) -> Any:
    dispatcher = numba.njit(**OPTIONS)(function)  # type: ignore[call-overload]
    dispatcher.compile(kinds)
    found = dispatcher.overloads[kinds]
    context, module = found.target_context, found.target_context.create_module(_ENTRY)
    callee = context.declare_function(module, found.fndesc)

    def call(code: Code, values: list[Any]) -> tuple[Any, Any]:
        return context.call_conv.call_function(
            code.builder, callee, found.signature.return_type, kinds, values
        )

    wrap(module, call, context)
    linked = llvm.parse_assembly(str(module))
    linked.link_in(llvm.parse_assembly(found.library.get_llvm_str()))
    return linked


def _define(module: Any, context: Any, name: str, count: int) -> tuple[Code, Any]:
    """Start a C function of `count` integers."""
    function = ir.Function(module, ir.FunctionType(I64, [I64] * count), name)
    return Code(context, ir.IRBuilder(function.append_basic_block())), function


@cache
def _link_dispatcher() -> None:
    for function, count in (dispatch.handle, 4), (dispatch.help_with, 1):

        def wrap(module: Any, call: Any, context: Any, count: int = count) -> None:
            code, entry = _define(module, context, _ENTRY, count)
            code.ret(call(code, entry.args)[1])

        kinds = (types.int64,) * count
        llvm.add_symbol(f"fvjp_{function.__name__}", _machine_code(function, kinds, wrap)[1])


def _machine_code(function: Any, kinds: tuple[Any, ...], wrap: Wrapper) -> tuple[str, int]:
    # A loop that is generated has its text as its docstring.
    digest = _digest(function.__module__, function.__doc__, str(kinds), _sources())
    name = f"fvjp_{function.__name__}_{digest}"
    content = _cached(name, lambda: _target_machine().emit_object(module_of(function, kinds, wrap)))
    return name, _load(content)


def _settings_in(kind: Any) -> int:
    """A buffer has its place among the addresses, two strides and its shape."""
    if isinstance(kind, types.BaseTuple):
        return sum(map(_settings_in, kind))  # type: ignore[call-overload]
    return 3 + kind.ndim if isinstance(kind, BufferType) else int(kind is not types.none)


def handler_of(name: str, kinds: tuple[Any, ...]) -> Wrapper:
    """Wraps a loop, whose first argument is its `Task`, as an FFI handler."""

    def wrap(module: Any, call: Any, context: Any) -> None:
        code, task_runner = _define(module, context, "run_task", 3)
        job, number, worker = task_runner.args
        job = code.inttoptr(job, I64.as_pointer())
        end = dispatch.ARGUMENTS + sum(map(_settings_in, kinds[1:]))

        def field(index: Any) -> Any:
            return code.load(code.gep(job, [index]))

        def argument(kind: Any, settings: Iterator[Any]) -> Any:
            if isinstance(kind, types.BaseTuple):
                items = [argument(item, settings) for item in kind]  # type: ignore[attr-defined]
                return context.make_tuple(code.builder, kind, items)
            if isinstance(kind, BufferType):
                address = field(code.add(I64(end), next(settings)))
                for index in (example, worker):
                    address = code.add(address, code.mul(index, next(settings)))
                shape = [next(settings) for _ in range(kind.ndim)]
                return View(code, kind.element, code.inttoptr(address, POINTER), shape).value()
            if kind is types.none:
                return context.get_dummy_value()
            return code.bitcast(next(settings), context.get_value_type(kind))

        tasks = field(I64(dispatch.TASKS))
        example = code.udiv(number, tasks)
        task = context.make_tuple(code.builder, kinds[0], [code.urem(number, tasks), tasks])
        settings = (field(I64(index)) for index in range(dispatch.ARGUMENTS, end))
        status, _ = call(code, [task, *(argument(kind, settings) for kind in kinds[1:])])
        code.ret(code.zext(status.is_error, I64))

        code, entry = _define(module, context, _ENTRY, 1)
        text = cgutils.make_bytearray(f"fvjp's loop {name} went out of bounds\0".encode())
        complaint = cgutils.global_constant(module, "complaint", text)
        helper = ir.Function(module, ir.FunctionType(I64, [I64]), "fvjp_help_with")
        addresses = [code.ptrtoint(x, I64) for x in (task_runner, helper, complaint)]
        code.ret(code.intrinsic("fvjp_handle", I64, *entry.args, *addresses))

    return wrap


_targets: dict[Any, str] = {}


def target_of(loop: Callable[..., None], kinds: tuple[Any, ...]) -> str:
    """The name by which XLA calls `loop` on such arguments. No address enters a program, so JAX's
    own cache can keep it."""
    with global_compiler_lock:
        if (loop, kinds) not in _targets:
            _link_dispatcher()
            name, address = _machine_code(loop, kinds, handler_of(loop.__name__, kinds))
            capsule = jax.ffi.pycapsule(ctypes.cast(address, ctypes.CFUNCTYPE(None)))
            jax.ffi.register_ffi_target(name, capsule, platform="cpu")
            _targets[loop, kinds] = name
        return _targets[loop, kinds]
