"""A stand-in for a judge: an OpenAI-compatible chat server on loopback, whose replies come from a function.

`python -m recipes.scripted_judge` serves it until Ctrl-C, to practise calibrating a rubric on.
"""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiohttp import web


def finds_the_quoted_words(message: str) -> str:
    """Take a criterion as met if it has words in double quotes, and the response holds them."""
    found = re.search(r"^Response: (.*)\nCriterion: (.*)", message, re.DOTALL | re.MULTILINE)
    if found is None:
        return "I can only read `Response: ...` and, on the next line, `Criterion: ...`."
    response, criterion = found.groups()
    quoted = re.search(r'"(.+)"', criterion)
    if quoted is None:
        return "I can only look for quoted words. Met: no"
    return f"It says {quoted[0]}. Met: yes" if quoted[1] in response else f"It does not say {quoted[0]}. Met: no"


@contextmanager
def scripted_judge(reply: Callable[[str], str] = finds_the_quoted_words, seconds: float = 0.0) -> Iterator[str]:
    """Serve `reply` to each request's last message after `seconds`, and yield the server's URL."""

    async def complete(request: web.Request) -> web.Response:
        content = reply((await request.json())["messages"][-1]["content"])
        await asyncio.sleep(seconds)
        return web.json_response({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner, loop = web.AppRunner(app, access_log=None), asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


if __name__ == "__main__":
    with scripted_judge() as url, suppress(KeyboardInterrupt):
        print(f"export JUDGE_URL={url}", flush=True)
        threading.Event().wait()
