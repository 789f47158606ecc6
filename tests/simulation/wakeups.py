"""Shows that the work queue misses no wake-up: a step that it has not called would change nothing."""

from dataclasses import replace

from skyctl.placement.allocate import allocate
from skyctl.reconcile.kinds import decide
from skyctl.reconcile.kinds.shared.clock import corrected
from skyctl.reconcile.loop.wakeups import is_finished
from skyctl.reconcile.observe.capacity import capacity_to_drive_with
from tests.simulation.referee import require


def check_nothing_sleeps_through_work(watch, stage):
    """After a turn. It leaves the clock and the dice as they were, so that it changes no history."""
    now, dice, driver = stage.clock.now, stage.dice.getstate(), watch.driver
    # While anything is ready, the next turn follows at once, and may still wake what this one has left.
    if not driver.observations.has_refreshed or driver.has_work:
        return
    asleep = [item for item in driver.world.resources.values() if not _will_be_woken(driver, item.address, now)]
    # A clock that is put back does not reopen a finished Job, only to correct the times in its record.
    asleep = [item for item in asleep if not (is_finished(item, driver.world) and item.progress.changed_at > now)]
    steps = [decide(replace(driver.situation(resource), now=now)) for resource in asleep]
    requests = [step.request for step in steps if step.request]
    hosts = {host for request in requests for host in request.hosts}
    answers = allocate(
        requests, capacity_to_drive_with(watch.session, driver.observations.observations, driver.world, hosts)
    )
    for step in steps:
        address = step.resource.address
        step = decide(replace(step.situation, answer=answers[address])) if step.request else step
        change = _change(step, driver, now)
        require(not change, f"no wake-up is missed, but {address} sleeps through: {change}")
        stage.tally["reached: step left asleep"] += 1
    stage.clock.now = now
    stage.dice.setstate(dice)


def _will_be_woken(driver, address, now):
    subjects = (item.id for item in (*driver.world.units_of(address), *driver.world.runs_of(address)))
    return driver.queue.is_woken(address, now) or any(driver.dispatcher.will_wake(key, address) for key in subjects)


def _change(step, driver, now):
    world, address = driver.world, step.resource.address
    if step.effect:  # only its backoff may hold it back, and then its message is the last error
        delay = driver.dispatcher.retries.delay(step.effect, now)
        return not (delay and driver.queue.is_woken(address, now + delay + 1)) and step.effect
    if step.wake_time is not None and not driver.queue.is_woken(address, step.wake_time + 1):
        return f"a timer for {step.wake_time}"
    records = [*step.units.values(), *step.runs.values()]
    written = [record for record in records if record != (world.units.get(record.id) or world.runs.get(record.id))]
    progress = step.progress != corrected(step.resource.progress, now) and step.progress
    return step.forget or written or step.members or step.events or progress
