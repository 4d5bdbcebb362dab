"""Generation actors in real Ray: whatever befalls one, every request is answered once."""

import asyncio
import os
import threading
import time

import pytest

from recipes.vllm_novelty import Buffer, NoveltyReward
from reward_managers import ConfigError
from reward_managers.errors import GenerationError
from tests.support.generation import Letters, ScriptedActor, request, said

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.usefixtures("cluster")]


def actors(count, **options):
    import ray

    options.setdefault("compute_score", lambda *_: 1)
    reward = options.pop("reward", ["reward.reward_kwargs.isolation=thread"])
    started = [ray.remote(ScriptedActor).remote(Letters(), reward, **options) for _ in range(count)]
    ray.get([actor.__ray_ready__.remote() for actor in started])
    return started


def outcomes(pool, requests, **options):
    """Each request's rewards or exception, in the order of the requests."""
    from reward_managers.integrations.vllm import stream

    pairs = list(stream(pool, requests, **options))
    assert sorted(asked.request_id for asked, _ in pairs) == sorted(asked.request_id for asked in requests)
    by_id = {asked.request_id: done.exception() or done.result().reward_scores for asked, done in pairs}
    return [by_id[asked.request_id] for asked in requests]


def test_actors_share_a_rewards_state_through_a_handle():
    import ray

    buffer = ray.remote(Buffer).remote()
    pool = actors(2, reward=(), compute_score=NoveltyReward(buffer, weight=1))
    scores = outcomes(pool, [request(said("the same words")) for _ in range(2)], max_pending=1)
    assert sorted(scores) == [[0], [1]]


def test_an_actor_can_spread_its_scoring_in_turn():
    pool = actors(1, reward=["reward.reward_kwargs.isolation=ray"])
    assert outcomes(pool, [request(([97], "stop"))]) == [[1]]


def test_the_living_take_over_from_an_actor_that_dies():
    from reward_managers.integrations.vllm.engine import EngineDied

    async def lose_the_engine():
        raise EngineDied("the GPU fell off the bus")

    async def die():
        os._exit(1)

    async def fail():
        raise OSError("out of memory")

    unsendable = request(said("a"), truth=threading.Lock())
    requests = [request(die), request(fail), unsendable, *(request(said("a")) for _ in range(6))]
    pool = actors(2)
    died, failed, unsent, *rest = outcomes(pool, requests, max_pending=1)
    assert [type(error) for error in (died, failed, unsent)] == [GenerationError] * 3
    assert "died" in str(died) and "out of memory" in str(failed) and "cannot be sent" in str(unsent)
    assert rest == [[1]] * 6

    first, second = outcomes(pool[1:], [request(lose_the_engine), request(said("a"))], max_pending=1)
    assert "fell off the bus" in str(first) and "No actor is left" in str(second)

    assert outcomes(pool, [request(said("a")) for _ in range(4)]) == [[1]] * 4  # a later call loses none to the dead

    errors = outcomes(pool[:1], [request(said("a")) for _ in range(3)], max_pending=1)
    assert all("died" in str(error) for error in errors) and "No actor is left" in str(errors[-1])


def test_an_actor_that_is_frozen_or_never_starts():
    import ray

    async def freeze():
        time.sleep(600)

    homeless = ray.remote(ScriptedActor).options(num_gpus=1).remote(Letters())
    pool = [*actors(1), homeless]
    errors = outcomes(pool, [request(freeze) for _ in range(5)], max_pending=2, timeout=1)
    assert all(isinstance(error, GenerationError) and "no answer in 1 s" in str(error) for error in errors)
    for actor in pool:
        ray.kill(actor)


def test_an_actor_that_cannot_be_built_names_the_cause():
    import ray

    actor = ray.remote(ScriptedActor).remote(Letters(), ["reward_manager=dappo"])
    (error,) = outcomes([actor], [request(said("a"))])
    assert "Did you mean 'dapo'" in str(error)
    with pytest.raises(ConfigError, match="list"):
        outcomes(actor, [])


def test_results_come_as_they_finish_and_hold_the_requests_back():
    from reward_managers.integrations.vllm import stream

    async def hang():
        await asyncio.Event().wait()

    requests = iter([request(hang), *(request(said("a")) for _ in range(9))])
    results = stream(actors(1), requests, max_pending=2)
    assert next(results)[1].result().reward_scores == [1]
    results.close()
    assert len(list(requests)) == 7
