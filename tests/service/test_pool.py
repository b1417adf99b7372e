"""What becomes of a task that misbehaves in its child process."""

import asyncio
import os
import signal
import time
from contextlib import closing

import pytest

from plaintree.errors import InputError
from plaintree_service.runtime.lanes import Lane
from plaintree_service.runtime.pool import ProcessDied, ProcessPool, TaskFailed, TaskLimits


def process_id(_):
    return os.getpid()


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def hoard(_):
    held = b"x" * (400 * 2**20)
    time.sleep(30)
    return len(held)


def fail(_, value):
    raise KeyError(value)


def double(parent, number):
    return 2 * parent.ask(number)


async def only_even(number):
    if number % 2:
        raise InputError("odd")
    return number


def in_pool(scenario):
    async def main():
        with closing(ProcessPool(1, os.getpid, TaskLimits("request", 60, 300))) as pool:
            await scenario(pool)

    asyncio.run(main())


def test_a_process_is_reused_even_after_a_refusal():
    async def scenario(pool):
        first = await pool.run(process_id)
        with pytest.raises(InputError, match="odd"):
            await pool.run(double, 3, listener=only_even)
        assert await pool.run(double, 4, listener=only_even) == 8
        assert await pool.run(process_id) == first != os.getpid()

    in_pool(scenario)


@pytest.mark.parametrize("keeps_one", [False, True])
def test_idle_children_end_unless_one_is_kept(monkeypatch, keeps_one):
    monkeypatch.setattr("plaintree_service.runtime.pool.IDLE_SECONDS", 0.05)

    async def main():
        with closing(Lane(1, os.getpid, TaskLimits("request", 60, 300), keeps_one=keeps_one)) as lane:
            first = await lane.run(process_id)
            await asyncio.sleep(0.2)
            assert lane.has_free_child == keeps_one
            assert (await lane.run(process_id) == first) == keeps_one

    asyncio.run(main())


def test_a_task_cannot_take_the_pool_down_or_put_values_in_the_log(caplog):
    async def scenario(pool):
        with pytest.raises(ProcessDied):
            await pool.run(die)
        with pytest.raises(InputError, match="limit of 300 MB"):
            await pool.run(hoard)
        with pytest.raises(TaskFailed):
            await pool.run(fail, "private-value")

    in_pool(scenario)
    assert "KeyError" in caplog.text
    assert "private-value" not in caplog.text


def test_a_lane_refuses_what_its_queue_cannot_hold():
    async def main():
        with closing(Lane(1, os.getpid, TaskLimits("request", 60, 300))) as lane:
            outcomes = await asyncio.gather(*(lane.run(process_id) for _ in range(260)), return_exceptions=True)
            return outcomes, await lane.run(process_id)

    outcomes, afterwards = asyncio.run(main())
    assert outcomes[:257] == [afterwards] * 257
    assert [(error.status_code, bool(error.headers["Retry-After"])) for error in outcomes[257:]] == [(429, True)] * 3


def hold(parent, megabytes):
    held = b"x" * (megabytes * 2**20)
    parent.notify("holding")
    time.sleep(60)
    return len(held)


def test_the_largest_task_gives_way_when_a_lane_as_a_whole_passes_the_memory_limit():
    async def listen(_):
        pass

    async def main():
        with closing(Lane(2, os.getpid, TaskLimits("request", 60, 600))) as lane:
            tasks = [asyncio.create_task(lane.run(hold, size, listener=listen)) for size in (200, 350)]
            done, (waiting,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            waiting.cancel()
            await asyncio.wait([waiting])
            assert (done, tasks[1].exception().status_code) == ({tasks[1]}, 429)

    asyncio.run(main())
