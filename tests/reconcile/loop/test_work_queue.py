from skyctl.reconcile.loop.work_queue import WorkQueue


def test_wake_ups_are_merged_and_come_in_address_order():
    queue = WorkQueue()
    queue.add(["job/b", "cluster/a", "job/b"])
    assert (queue.take(), queue.take()) == (["cluster/a", "job/b"], [])


def test_the_earliest_timer_wins_and_fires_once():
    queue = WorkQueue()
    for time in (30, 10, 20):
        queue.add_at("job/a", time)
    taken = [queue.fire_timers(now) or queue.take() for now in (9, 10, 40)]
    assert taken == [[], ["job/a"], []]


def test_what_waits_for_a_fresh_observation_keeps_the_queue_busy_and_what_polls_does_not():
    queue = WorkQueue()
    queue.poll("service/a")
    assert queue.is_idle
    queue.add_when_fresh("job/b")
    assert (queue.is_idle, queue.take()) == (False, [])
    queue.refreshed()
    assert queue.take() == ["job/b", "service/a"]
