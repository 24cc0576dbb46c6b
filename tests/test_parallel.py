import os
import threading
import time

import pytest

from fastml._parallel import map_chunks, stop_if_cancelled, thread_count
from support import assert_interruptible, run_python


def test_results_keep_their_order_and_maps_nest():
    def row(i):
        return map_chunks(lambda j: i * j, range(5), 3)

    assert map_chunks(row, range(20), 4) == [[i * j for j in range(5)] for i in range(20)]


def test_chunks_run_side_by_side_and_a_single_one_stays_home():
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(map_chunks(lambda _: meeting.wait(), range(3), 3)) == [0, 1, 2]
    assert map_chunks(lambda _: threading.get_ident(), [0], 8) == [threading.get_ident()]


def spin(fails):
    while not fails:
        time.sleep(0.001)
        stop_if_cancelled()
    raise KeyError("first")


def test_an_error_stops_the_other_chunks_and_is_the_one_raised():
    with pytest.raises(KeyError, match="first"):
        map_chunks(spin, [False, False, True], 3)


def test_ctrl_c_stops_every_chunk():
    assert_interruptible(lambda: map_chunks(spin, [False] * 4, 2))


def test_thread_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [thread_count(n) for n in (None, -1, -5, 7)] == [1, 1, 1, 7]
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(0)
    with pytest.raises(TypeError, match="n_jobs"):
        thread_count(1.5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    code = """
    import os, threading
    from fastml._parallel import map_chunks
    def meet():
        meeting = threading.Barrier(2, timeout=30)
        return sorted(map_chunks(lambda _: meeting.wait(), range(2), 2))
    meet()
    if os.fork() == 0:
        print(meet(), flush=True)
        os._exit(0)
    os.wait()
    """
    assert run_python(code) == "[0, 1]"


def test_a_thread_that_outlives_the_main_one_can_map():
    code = """
    import threading
    from fastml._parallel import map_chunks
    def late():
        threading.main_thread().join()
        print(map_chunks(abs, [-1, -2], 2))
    threading.Thread(target=late).start()
    """
    assert run_python(code) == "[1, 2]"
