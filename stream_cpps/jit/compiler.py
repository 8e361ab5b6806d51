"""Decorators that compile kernels and entry points, and the cache of their machine code."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from llvmlite import binding as llvm
from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from stream_cpps.jit import interpreter
from stream_cpps.jit.interpreter import implemented_by
from stream_cpps.jit.record_pointer import declare_specialisation_flag
from stream_cpps.jit.state_pointer import StatePointerType

log = logging.getLogger("stream_cpps.compile")

# What compiled code may import, beside numeric constants.
KERNEL_SOURCES = (
    "common/limits.py",
    "common/timestamps.py",
    "jit/**/*.py",
    "core/**/*.py",
    "events.py",
    "engine/event_builder.py",
)
# Numba's passes for features that no kernel uses.
_UNUSED_PASSES = {"inline_closure_likes", "inline_inlinables", "inline_overloads", "with_lifting"}


@cache
def _hash_kernel_sources() -> str:
    package = Path(__file__).parents[1]
    paths = sorted(path for pattern in KERNEL_SOURCES for path in package.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


class _EntryLibrary(JITCodeLibrary):  # type: ignore[misc]
    """An entry point with all its kernels, optimised in one pass with SLP vectorisation."""

    IS_SPECIALISED = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        definitions = self.create_ir_module("definitions")
        flag = declare_specialisation_flag(definitions)
        flag.initializer, flag.global_constant = flag.value_type(self.IS_SPECIALISED), True
        self._final_module.link_in(llvm.parse_assembly(str(definitions)))
        self._final_module.get_global_variable(flag.name).linkage = "internal"
        # Else the linker could replace a kernel with another entry point's copy of it.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager(slp_vectorize=True)
        passes.run(self._final_module, builder)


class _SpecialisedLibrary(_EntryLibrary):
    IS_SPECIALISED = True


class _KernelLibrary(_EntryLibrary):
    """The IR of a kernel, which the entry point that links it optimises and assembles.

    Numba would do both for every function, with all its callees, which doubles the compile time.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _: str) -> int:
        self._ensure_finalized()
        return 0  # Python calls a kernel's source, never its machine code


class _CalledLibrary(_KernelLibrary):
    ATTRIBUTES = frozenset({"noinline"})  # LLVM's time grows faster than a function's size

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes |= self.ATTRIBUTES
        super().add_ir_module(module)


class _ColdLibrary(_CalledLibrary):
    ATTRIBUTES = frozenset({"noinline", "cold"})


def _apply_jit(decorator: Any, function: Any, library: type[_EntryLibrary], **options: bool) -> Any:
    class LibraryCompiler(Compiler):  # type: ignore[misc]
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

        def define_pipelines(self) -> Any:
            (pipeline,) = super().define_pipelines()
            pipeline.passes = [x for x in pipeline.passes if x[0].name() not in _UNUSED_PASSES]
            pipeline.finalize()
            return [pipeline]

    # Kernels allocate no arrays, so Numba's reference counting would be pure overhead.
    options = {"_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True} | options
    function.__annotations__ = {}  # Numba would evaluate them, and `State` is a forward reference
    return decorator(pipeline_class=LibraryCompiler, error_model="numpy", **options)(function)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Make a small function callable from compiled code, and always inline it."""
    return cast(F, _apply_jit(register_jitable, function, _KernelLibrary, forceinline=True))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Make a function callable from compiled code."""
    return cast(F, _apply_jit(register_jitable, function, _CalledLibrary, forceinline=False))


def cold_kernel[F: Callable[..., Any]](function: F) -> F:
    """Make a function that seldom runs callable, and keep it out of its callers' machine code."""
    return cast(F, _apply_jit(register_jitable, function, _ColdLibrary, forceinline=False))


class _SourceKeyedCache(FunctionCache):  # type: ignore[misc]
    """Numba's own key covers only the file that defines the entry point."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        constants = [x for x in self._py_func.__globals__.values() if isinstance(x, int | float)]
        return (*super()._index_key(sig, codegen), _hash_kernel_sources(), repr(constants))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method first imports all that Numba can compile, which takes half a second.
        compiled = None
        try:
            compiled = self._load_overload(sig, target_context)
        except Exception:  # unpickling a truncated file can raise nearly anything
            with suppress(OSError):
                self.flush()
        if compiled is None:
            log.info("Compiling the engine. This happens once, and takes about 15 seconds.")
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs a compilation, not the run
            super().save_overload(sig, data)


class CompiledFunction:
    """An entry point from Python into compiled code. It compiles on first use."""

    def __init__(
        self, function: Callable[..., Any], signature: Any, is_specialised: bool = False,
        **options: bool,
    ) -> None:  # fmt: skip
        self._function, self._signature, self._options = function, signature, options
        self._library = _SpecialisedLibrary if is_specialised else _EntryLibrary

    @cached_property
    def _compiled(self) -> Any:
        dispatcher = _apply_jit(njit, self._function, self._library, **self._options)
        with suppress(RuntimeError):  # no cache directory is writable
            dispatcher._cache = _SourceKeyedCache(self._function)
        dispatcher.compile(self._signature)
        return dispatcher.overloads[self._signature]

    @cached_property
    def call(self) -> Callable[..., Any]:
        """The machine code. It bypasses Numba's dispatch, so array types are not checked."""
        if interpreter.IS_ENABLED:
            takes_state = isinstance(self._signature[0], StatePointerType)
            return interpreter.wrap_entry_point(self._function, takes_state)
        return cast(Callable[..., Any], self._compiled.entry_point)

    @cached_property
    def address(self) -> int:
        """The argument of `call_address`."""
        if interpreter.IS_ENABLED:
            return interpreter.register_object(self._function)
        name = self._compiled.fndesc.llvm_func_name
        return int(self._compiled.library.get_pointer_to_function(name))


def entry_point(
    *signature: Any, nogil: bool = False, is_specialised: bool = False
) -> Callable[[Any], CompiledFunction]:
    """Declare a `CompiledFunction` with these Numba argument types.

    A specialised one may be called only for a state whose records have their `COMMON_VALUES`.
    """
    return lambda function: CompiledFunction(function, signature, is_specialised, nogil=nogil)


def _lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    convention, kinds = context.call_conv, signature.args[1:]
    pointer = convention.get_function_type(types.int64, kinds).as_pointer()
    callee = builder.inttoptr(arguments[0], pointer)
    status, value = convention.call_function(builder, callee, types.int64, kinds, arguments[1:])
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)
    return value


@implemented_by(types.int64, _lower_call)
def call_address(address: int, *arguments: Any) -> int:
    """Call an entry point that returns an int. `arguments` must have its declared types exactly."""
    return int(interpreter.OBJECTS[address](*arguments))
