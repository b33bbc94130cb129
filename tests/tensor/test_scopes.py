import asyncio

import pytest

import treadle as tr
from treadle import nn


def taped():
    return (nn.Parameter(tr.ones(1)) * 2).requires_grad


@pytest.mark.parametrize("decorate", [tr.no_grad, tr.no_grad()])
def test_no_grad_covers_a_generators_body_and_not_its_caller(decorate):
    @decorate
    def body():
        sent = yield taped()
        try:
            yield sent, taped()
        except KeyError:
            yield taped()

    turns = body()
    seen = [next(turns), taped(), turns.send(7), turns.throw(KeyError()), taped()]
    assert seen == [False, True, (7, False), False, True]


def test_no_grad_covers_coroutines_and_their_streams():
    @tr.no_grad()
    async def once():
        await asyncio.sleep(0)
        return taped()

    @tr.no_grad()
    async def stream():
        for _ in range(2):
            await asyncio.sleep(0)
            yield taped()

    async def main():
        return await once(), [(inside, taped()) async for inside in stream()]

    assert asyncio.run(main()) == (False, [(False, True)] * 2)
