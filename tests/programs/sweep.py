"""Call every function and method with invalid arguments. Only a crash or a hang is a failure.

Usage: blank | live | functions [SHARD SHARD_COUNT]. `blank` calls every method of every type on
instances whose `__init__` never ran, `live` on initialized instances, and `functions` calls every
constructor and module-level function. Each target is printed first, so the last line of output
identifies a crash.
"""

import asyncio
import contextlib
import copy
import ctypes
import faulthandler
import gc
import importlib
import itertools
import logging
import os
import pkgutil
import re
import signal
import sys
import tempfile
import warnings

from support import LONG_TIMEOUT, await_value, do_nothing, make_closed_port, make_port

import ccrcore as ccr
import ccrcore.debug
import ccrcore.multiprocessing
import ccrcore.queue  # the native queue bases need their Python subclasses
import ccrcore.testing
from ccrcore import native
from ccrcore._core.base import tracing
from ccrcore._core.dispatch import stepper

# These belong to `object` or to the class rather than to the library's instances.
NOT_METHODS = {"__class__", "__init_subclass__", "__new__", "__subclasshook__"}

# sched_yield ignores its arguments, so it is a safe native function for any signature.
NOOP_FUNCTION = ctypes.CDLL(None).sched_yield

# Python's and Cython's errors for a wrong number of arguments.
ARITY_ERROR = re.compile(r"\(\) (takes .*arguments?\b|missing \d+ required )")


class CallTimeout(BaseException):
    """Raised by the SIGALRM handler to end a call that blocks legitimately."""


class RaisingObject:
    def fail(self, *_):
        raise ArithmeticError

    __bool__ = __call__ = __eq__ = __float__ = __hash__ = __index__ = __iter__ = __repr__ = fail


class ApiFuzzer:
    def __init__(self):
        self.call_count = 0
        self.is_in_call = False
        self.type_error_message = ""
        signal.signal(signal.SIGALRM, self.interrupt_call)
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)

    def interrupt_call(self, _, frame):
        is_in_library = frame.f_globals.get("__name__", "").startswith("ccrcore")
        if self.is_in_call and (is_in_library or frame.f_code is ApiFuzzer.try_call.__code__):
            self.is_in_call = False
            raise CallTimeout

    def try_call(self, function, *args):
        self.call_count += 1
        # Nested, because a deferred CallTimeout can be raised after the call's own exception.
        with contextlib.suppress(CallTimeout), contextlib.suppress(BaseException):
            try:
                self.is_in_call = True
                return function(*args)
            except TypeError as error:
                self.type_error_message = str(error)
            finally:
                self.is_in_call = False
        return None

    def fuzz_function(self, label, function, invalid_values):
        print(label, flush=True)
        # The previous target may have left a simulation or a trace active.
        stepper.detach_thread_from_any_clock()
        tracing.stop()
        for count in range(3):
            if count == 2 and self.rejects_two_arguments(function, invalid_values):
                continue  # the number of pairs is quadratic in the number of the library's types
            for args in itertools.product(invalid_values, repeat=count):
                self.exercise_result(self.try_call(function, *args))
        for value in invalid_values:
            for count in (3, 4, 5, 6):
                self.exercise_result(self.try_call(function, *[value] * count))

    def rejects_two_arguments(self, function, invalid_values):
        """Returns True if every call raises the same arity error, so that no value is examined."""
        messages = set()
        for value in invalid_values:
            self.type_error_message = ""
            self.exercise_result(self.try_call(function, value, value))
            messages.add(self.type_error_message)
        return len(messages) == 1 and ARITY_ERROR.search(messages.pop()) is not None

    def exercise_result(self, result):
        """Calls methods of `result`, since an accepted invalid argument may crash only on use."""
        if type(result).__module__.startswith("ccrcore"):
            self.try_call(repr, result)
            for name, *args in (("wait", 0), ("cancel",), ("close",)):
                if hasattr(type(result), name):
                    self.try_call(getattr(result, name), *args)

    def fuzz_members(self, factory, invalid_values):
        cls = type(factory())
        for name in sorted(set(dir(cls)) - NOT_METHODS):
            subject = factory()
            member = self.try_call(getattr, subject, name)
            if callable(member) and getattr(cls, name) is not getattr(object, name, None):
                self.fuzz_function(f"{cls.__name__}.{name}", member, invalid_values)
            elif not callable(member):
                for value in invalid_values:
                    self.try_call(setattr, subject, name, value)
                self.try_call(delattr, subject, name)
            for function in (repr, copy.copy, gc.get_referents):
                self.try_call(function, subject)


def load_core_layers():
    """Some layers load on first use, and the searches below find only loaded modules."""
    for layer in pkgutil.iter_modules(ccr._core.__path__, "ccrcore._core."):
        if layer.ispkg:
            importlib.import_module(layer.name)


def list_library_callables():
    modules = [module for name, module in sys.modules.items() if name.startswith("ccrcore")]
    members = {id(value): value for module in modules for value in vars(module).values()}
    return [
        value
        for value in members.values()
        if callable(value) and str(getattr(value, "__module__", "")).startswith("ccrcore")
    ]


def list_library_types():
    """Every class of the library, including those that no module exports."""
    found, unvisited = set(), [object]
    while unvisited:
        new_types = set(type.__subclasses__(unvisited.pop())) - found
        found |= new_types
        unvisited += new_types
    return sorted(
        (cls for cls in found if str(cls.__module__).startswith("ccrcore")),
        key=lambda cls: cls.__name__,
    )


def generate_uninitialized_factories():
    for cls in list_library_types():
        if not issubclass(cls, BaseException | asyncio.Task):  # CPython crashes on a blank Task
            with contextlib.suppress(TypeError):  # A type that rejects `__new__` is safe.
                cls.__new__(cls)
                yield lambda cls=cls: cls.__new__(cls)


def list_initialized_factories():
    def make_persistent():
        return ccr.receive(ccr.Port(), do_nothing, persist=True)

    def make_interleave():
        return ccr.interleave(exclusive=[make_persistent()], teardown=[ccr.Port()])

    def make_word_port():
        port = native.WordPort()
        for word in range(1000):
            port.post(word)
        return port

    def make_busy_dispatcher():
        dispatcher = ccr.ManualDispatcher()
        dispatcher.spawn(await_value, ccr.Port())
        return dispatcher

    def make_limited_queue(**options):
        return ccr.DispatcherQueue("limited", max_depth=1, **options)

    return [
        lambda: make_port(*range(1000)),
        lambda: make_port(1, capacity=1, overflow="drop_oldest"),
        make_closed_port,
        lambda: iter(make_closed_port(1)),
        lambda: aiter(make_closed_port(1)),
        lambda: ccr.Port().__await__(),
        lambda: ccr.Port().send(1),
        lambda: ccr.join([make_closed_port(1), make_closed_port(2)], do_nothing),
        lambda: ccr.choice(ccr.Port(), ccr.after(0)),
        make_persistent,
        lambda: ccr.Task(do_nothing),
        lambda: ccr.spawn(do_nothing),
        lambda: ccr.spawn(await_value, ccr.Port()),
        lambda: ccr.activate(make_persistent()),
        ccr.Promise,
        lambda: ccr.post_every(ccr.Port(), LONG_TIMEOUT),
        lambda: ccr.DispatcherQueue("fuzzed"),
        lambda: ccr.Dispatcher(1),
        ccr.ManualDispatcher,
        lambda: make_busy_dispatcher()._runner,
        make_interleave,
        lambda: ccr.activate(make_interleave()),
        lambda: ccr.PortSet(int, object),
        lambda: ccr.gather([make_closed_port(1), make_closed_port(2)], 2),
        lambda: ccr.align([make_closed_port(1), make_closed_port(1)], key=int),
        lambda: ccr.causality(ccr.Port()),
        lambda: ccr.Promise(on_cancel=do_nothing),
        lambda: ccr.spawn(do_nothing).then(do_nothing),
        lambda: ccr.spawn(do_nothing, long_running=True),
        make_limited_queue,
        lambda: make_limited_queue(max_rate=1000, overflow="discard"),
        lambda: ccr.io.outcome(ccr.spawn(do_nothing)),
        make_word_port,
        lambda: native.WordPort(1, overflow="drop_oldest"),
        lambda: native.spawn(NOOP_FUNCTION, make_word_port()),
        lambda: native.handler(NOOP_FUNCTION),
        lambda: ccr.activate(
            ccr.receive(make_word_port(), native.handler(NOOP_FUNCTION), persist=True)
        ),
        lambda: ccr.multiprocessing.JoinableQueue(1),
        ccr.testing.Simulation,
        lambda: ccr.testing.Simulation()._schedule,
        lambda: ccr.debug.trace("trace.json"),
    ]


def get_keyword_calls():
    """Returns wrappers that pass their positional arguments to keyword-only parameters."""

    def extend(exclusive, teardown):
        task = ccr.activate(ccr.interleave())
        try:
            task.extend(exclusive=[exclusive], teardown=[teardown])
        finally:
            task.cancel()

    def align(item, tolerance):
        ports = [make_closed_port(item), make_closed_port(1)]
        return ccr.align(ports, key=lambda item: item, tolerance=tolerance)

    return {
        "interleave": lambda a, b: ccr.activate(ccr.interleave(concurrent=[a], teardown=[b])),
        "teardown": lambda branch: ccr.activate(ccr.interleave(teardown=branch)),
        "extend": extend,
        "align": align,
        "limits": lambda a, b: ccr.DispatcherQueue("fuzzed", max_depth=a, max_rate=b).spawn(
            do_nothing
        ),
        "native.spawn": lambda a, b: native.spawn(NOOP_FUNCTION, a, dispatcher=b),
        "parallel_for": lambda a, b: native.parallel_for(NOOP_FUNCTION, a, grain=b),
        "dump": lambda a, b: ccr.debug.dump(a, format=b),
        "simulate": lambda a, b: ccr.testing.Simulation(max_steps=a).run(await_value, b),
        "on_cancel": lambda a, b: ccr.Promise(on_cancel=a, attached=b).task,
    }


def main(mode, shard="0", shard_count="1"):
    load_core_layers()
    fuzzer = ApiFuzzer()
    invalid_values = [
        None,
        -1,
        1,
        2**70,
        float("nan"),
        "invalid",
        [None],
        RaisingObject(),
        do_nothing,
        make_closed_port(1),
    ]
    invalid_values += [cls.__new__(cls) for cls in (ccr.Port, ccr.Task, ccr.Dispatcher)]
    if mode == "functions":
        invalid_values += [factory() for factory in generate_uninitialized_factories()]
        targets = [(function.__name__, function) for function in list_library_callables()]
        targets += get_keyword_calls().items()
        for name, function in targets[int(shard) :: int(shard_count)]:
            fuzzer.fuzz_function(name, function, invalid_values)
    else:
        for factory in (
            list(generate_uninitialized_factories())
            if mode == "blank"
            else list_initialized_factories()
        ):
            fuzzer.fuzz_members(factory, invalid_values)
    signal.setitimer(signal.ITIMER_REAL, 0)
    gc.collect()
    print(fuzzer.call_count)


warnings.simplefilter("ignore")
logging.disable()
faulthandler.dump_traceback_later(40, exit=True)
with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)  # An invalid argument may be used as a relative path.
    main(*sys.argv[1:])
