"""runtime_python.py SECONDS SCENE...: spends that much CPU time in each scene."""
import asyncio
import ctypes
import functools
import os
import sys
import threading
import time
import zlib

SECONDS = float(sys.argv[1])


def spin():
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        sum(range(3000))  # The hot line.


class Shop:
    def __init__(self):
        self.größe_合計()

    def größe_合計(self):
        spin()


def methods():
    Shop()


def timed(function):
    @functools.wraps(function)
    def wrapper(self):
        spin()
        function(self)
    return wrapper


def borrowed(owner):
    def shared(self):
        spin()
    shared.__qualname__ = f"{owner}.shared"
    return shared


class Base:
    def __init__(self):
        spin()

    @property
    def price(self):
        spin()

    @classmethod
    def made(cls):
        spin()
        return cls()

    def rows(self):
        yield spin()

    @timed
    def wrapped(self):
        spin()

    shared = borrowed("Base")


class Stall(Base):
    def __init__(self):
        spin()
        super().__init__()

    def __len__(self):
        spin()
        return len([self for _ in "1"])

    shared = borrowed("Stall")


def names():
    stall = Stall.made()
    sorted(stall.rows(), key=lambda row: spin())
    return stall.price, len(stall), stall.wrapped(), stall.shared(), Base.shared(stall)


def producer():
    yield spin()


def generators():
    for _ in producer():
        pass


async def handler():
    await asyncio.sleep(0)
    spin()


async def serve():
    await handler()


def coroutines():
    asyncio.run(serve())


def compare(*_):
    spin()
    return 0


def callbacks():
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, function)


def without_lock():
    data, end = os.urandom(100000), time.thread_time() + SECONDS
    while time.thread_time() < end:
        zlib.compress(data)


def with_lock():
    spin()


def threads():
    workers = [threading.Thread(target=target) for target in (without_lock, with_lock)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def forked_worker():
    spin()
    os._exit(0)


def forks():
    if os.fork() == 0:
        forked_worker()
    os.wait()


def descend(depth):
    return descend(depth - 1) if depth else spin()


def recursion():
    descend(300)


def sleeps():
    for _ in range(20):
        time.sleep(SECONDS / 20)


spin()  # Meanwhile the profiler learns of this interpreter.
for scene in sys.argv[2:]:
    globals()[scene]()
