import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from glmkit._util.silence import silenced

pytestmark = pytest.mark.filterwarnings("error")


def warn():
    warnings.warn("heard", UserWarning, stacklevel=1)


def is_heard():
    try:
        warn()
    except UserWarning:
        return True
    return False


class Thread:
    """Runs each call on a thread of its own and waits, so that a test sets the interleaving."""

    def __init__(self, pool):
        self.pool = pool
        self.blocks = []

    def run(self, function, *args):
        return self.pool.submit(function, *args).result()

    def enter(self, block):
        self.blocks.append(block)
        self.run(block.__enter__)

    def leave(self):
        self.run(self.blocks.pop().__exit__, None, None, None)


@pytest.fixture
def threads():
    with ExitStack() as stack:
        yield [Thread(stack.enter_context(ThreadPoolExecutor(1))) for _ in range(2)]


def test_blocks_nest_and_a_failure_restores_the_filters():
    before = list(warnings.filters)
    with pytest.raises(KeyError), silenced():
        with silenced():
            assert not is_heard()
        assert not is_heard()
        raise KeyError
    assert is_heard() and warnings.filters == before


def test_a_hidden_warning_does_not_count_as_shown_once():
    with warnings.catch_warnings(record=True, action="default") as shown:
        with silenced():
            warn()
        assert not shown
        warn()
    assert len(shown) == 1


def test_overlapping_threads_silence_only_themselves(threads):
    before = list(warnings.filters)
    first, second = threads
    first.enter(silenced())
    assert is_heard() and second.run(is_heard) and not first.run(is_heard)
    second.enter(silenced())
    first.leave()
    assert is_heard() and first.run(is_heard) and not second.run(is_heard)
    second.leave()
    assert second.run(is_heard) and warnings.filters == before


def test_a_librarys_own_catch_warnings_cannot_leave_warnings_off(threads):
    before = list(warnings.filters)
    for thread in threads:
        thread.enter(silenced())
        thread.enter(warnings.catch_warnings(action="ignore"))
    for thread in threads:
        thread.leave()
        assert not thread.run(is_heard)
        thread.leave()
    assert is_heard() and warnings.filters == before


def test_a_filter_that_the_user_adds_meanwhile_is_kept(threads):
    before = list(warnings.filters)
    first, second = threads
    first.enter(silenced())
    warnings.simplefilter("error", UserWarning)
    second.enter(silenced())
    assert not second.run(is_heard)
    first.leave()
    second.leave()
    assert warnings.filters == [("error", None, UserWarning, None, 0), *before]


def test_the_users_own_block_may_outlast_a_silenced_thread(threads):
    before = list(warnings.filters)
    threads[0].enter(silenced())
    with warnings.catch_warnings(action="ignore"):
        threads[0].leave()
        assert not is_heard()
    assert warnings.filters == before


def test_many_threads_at_once():
    before = list(warnings.filters)
    start = threading.Barrier(6)

    def work(_):
        start.wait()
        heard = set()
        for _ in range(2000):
            with silenced():
                inside = is_heard()
            heard.add((inside, is_heard()))
        return heard

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [{(False, True)}] * 6
    assert warnings.filters == before
