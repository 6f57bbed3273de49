import datetime
import gc
import pickle
import queue
import signal
import threading
import weakref

import muster
import numpy as np
import pytest


def test_errors_have_a_type_and_the_missing_ranks(ranks):
    def run(worker):
        if worker.world.rank == 1:
            return worker.store.get("go")
        with pytest.raises(muster.DeadlineExceeded, match="missing: rank 1") as caught:
            worker.world.barrier(timeout=datetime.timedelta(milliseconds=50))
        worker.store.set("go", "")
        return pickle.loads(pickle.dumps(caught.value))

    error = ranks(run)[0]
    assert error.missing_ranks == [1] and isinstance(error, TimeoutError)


def test_any_bytes_survive(daemon):
    with muster.join(job="j", size=1) as worker:
        store = worker.store
        store.set(b"\xff\x00", bytearray(b"\x00\xfe"))
        store.set("é", memoryview(b"abcd")[::2])
        assert store.multi_get(store.keys()) == [b"ac", b"\x00\xfe"]
        for wrong in (5, None, [1]):
            with pytest.raises(TypeError):
                store.set("k", wrong)
        with pytest.raises(TypeError):
            store.get("k", timeout=float("nan"))


@pytest.mark.parametrize("value", [{1: 2}, [{"a": {None: 1}}], {3}, b"x", object()])
def test_what_json_would_change_is_refused_on_every_rank(ranks, value):
    def run(worker):
        comm = muster.Communicator(worker.world)
        with pytest.raises(muster.InvalidArgument, match="not JSON-like"):
            worker.world.broadcast_object(value if comm.rank == 0 else None)
        with pytest.raises(muster.InvalidArgument, match="not JSON-like"):
            comm.all_gather_object(value if comm.rank == 0 else 1)
        with pytest.raises(muster.InvalidArgument, match="the root gave None"):
            worker.world.broadcast(None)
        comm.close()

    ranks(run)


def test_futures_call_back_and_can_be_cancelled(daemon):
    with muster.join(job="j", size=1) as worker:
        results = queue.Queue()
        first, second = worker.store.get_async("a"), worker.store.get_async("b")
        first.add_done_callback(lambda done: results.put(done.result()))
        assert not first.wait(0.01)
        worker.store.set("a", "x")
        assert results.get(timeout=60) == b"x"
        second.cancel()
        with pytest.raises(muster.Cancelled):
            second.result()


def test_arrays_that_cannot_be_used_are_refused_before_anything_is_sent(ranks):
    def run(worker):
        comm = muster.Communicator(worker.world)
        for array, words in (
            (np.ones((2, 3)).T, "contiguous"),
            ([1.0], "list"),
            (np.ones(2, bool), "reduced"),
            (np.ones(2, ">i4"), "byte order"),
        ):
            with pytest.raises(muster.InvalidArgument, match=words):
                comm.all_reduce(array)
        mask = np.array([True, False]) == bool(comm.rank)
        comm.broadcast(mask, root=1)
        worker.world.barrier()
        frozen = np.frombuffer(bytes(8))
        with pytest.raises(muster.InvalidArgument):
            comm.all_reduce(frozen)
        worker.world.barrier()
        return mask.tolist()

    assert ranks(run) == [[True, False]] * 2


def test_a_call_keeps_its_array_alive_and_then_lets_go(ranks):
    dropped = threading.Event()

    def run(worker):
        comm = muster.Communicator(worker.world)
        array = np.full(1 << 20, comm.rank + 1)
        alive = weakref.ref(array)
        if comm.rank == 0:
            comm.send_async(array, 1)
            del array
            gc.collect()
            assert alive() is not None
            dropped.set()
        else:
            dropped.wait()
            comm.recv(array, 0)
            assert (array == 1).all()
            del array
        comm.close()
        return alive

    assert [alive() for alive in ranks(run)] == [None, None]


def test_a_death_is_raised_and_the_survivor_rejoins(daemon, python):
    victim = python("import muster; muster.join(job='j').store.get('never')")
    with muster.join(job="j", size=2, min_size=1) as worker:
        causes = queue.Queue()
        worker.world.on_failure(causes.put)
        victim.kill()
        with pytest.raises(muster.MemberLost, match=f"pid {victim.pid}"):
            worker.world.barrier()
        assert isinstance(causes.get(timeout=60), muster.MemberLost)
        assert worker.rejoin().size == 1


@pytest.mark.parametrize(
    "code", ["muster.join(job='j'); 1 / 0", "with muster.join(job='j'): 1 / 0"]
)
def test_an_exception_is_the_cause_of_death(daemon, python, code):
    python(f"import muster\n{code}")
    with muster.join(job="j", size=2) as worker:
        with pytest.raises(muster.MemberLost, match="ZeroDivisionError: division"):
            worker.store.get("never")


@pytest.mark.parametrize(
    "call",
    [
        "muster.join(job='other', size=2)",
        "worker.store.get('never')",
        "worker.world.barrier()",
        "worker.store.get_async('never').wait(600)",
        "comm.all_reduce(numpy.ones(1))",
        "comm.broadcast_str('', 0)",
    ],
)
def test_waits_release_the_gil_and_yield_to_ctrl_c(daemon, python, call):
    child = python(f"""
        import muster, numpy, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = muster.join(job="j", rank=1)
        comm = muster.Communicator(worker.world)
        threading.Timer(0.2, print, ["another thread runs"]).start()
        {call}
    """)
    with muster.join(job="j", size=2) as worker:
        _comm = muster.Communicator(worker.world)
        child.wait_for("another thread runs")
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.finish(-signal.SIGINT)


def test_a_held_gil_is_no_death(daemon, python):
    python("""
        import ctypes, muster
        worker = muster.join(job="j")
        worker.world.on_failure(print)
        worker.store.get_async("k").add_done_callback(print)
        ctypes.PyDLL(None).sleep(5)
        worker.world.barrier()
    """)
    with muster.join(job="j", size=2) as worker:
        worker.store.set("k", "")
        worker.world.barrier()


def test_a_callback_that_blocks_does_not_hold_up_leaving(daemon):
    worker = muster.join(job="j", size=1)
    entered, released = threading.Event(), threading.Event()
    worker.store.count_async().add_done_callback(
        lambda _: (entered.set(), released.wait())
    )
    entered.wait()
    with pytest.raises(muster.DeadlineExceeded, match="callback"):
        worker.leave(timeout=0.1)
    released.set()


def test_exit_is_clean_with_threads_still_waiting(daemon, python):
    child = python("""
        import muster, threading
        worker = muster.join(job="j", size=1)
        threading.Thread(target=muster.join, args=(None, "k", 2), daemon=True).start()
        def poll():
            while True:
                try:
                    worker.store.get("never", 0.001)
                except muster.Error:
                    pass
        threading.Thread(target=poll, daemon=True).start()
        comm = muster.Communicator(worker.world)
    """)
    assert child.finish() == ""


def test_a_forked_child_gets_an_error_and_exits_harmlessly(daemon, python):
    child = python("""
        import muster, os, sys
        worker = muster.join(job="j", size=1)
        comm = muster.Communicator(worker.world)
        if os.fork() == 0:
            try:
                worker.store.count()
            except muster.FailedPrecondition as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        comm.barrier()
        worker.world.barrier()
    """)
    assert "is a fork of the worker" in child.finish()
