"""What a running job has been asked to do, by a signal to any rank or by `valle signal`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from valle.job.desk import Desk, Request
from valle.job.seat import given_seat
from valle.job.signals import on_stop_signals
from valle.job.world import World


class Inbox:
    def __init__(self, world: World, desk: Desk) -> None:
        self._world, self._desk, self._signalled = world, desk, False

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Within the block, a signal is a request to stop. Outside it, it kills."""
        with on_stop_signals(self._note_signal, past_a_stop=given_seat() is not None):
            yield

    def agreed(self) -> set[Request]:
        """The open requests. Every rank calls this at the same step, and gets the same answer."""
        votes = self._world.sum([self.knows_of(request) for request in Request])
        return {request for request, count in zip(Request, votes, strict=True) if count}

    def knows_of(self, request: Request) -> bool:
        """Whether this rank has heard of it."""
        signalled = self._signalled and request is Request.STOP
        return signalled or (self._world.is_leader and self._desk.has(request))

    def settle(self, requests: set[Request]) -> None:
        """A stop stays on the desk, which tells the next trainer to wait for the lock."""
        if self._world.is_leader:
            for request in requests - {Request.STOP}:
                self._desk.clear(request)

    def _note_signal(self, _number: int) -> None:
        self._signalled = True
        if self._world.is_leader:
            with suppress(OSError):  # only a courtesy to the next trainer
                self._desk.put(Request.STOP)
