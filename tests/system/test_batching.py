import asyncio
import subprocess
import sys
from pathlib import Path


def cancel_the_first_of_two_callers():
    from elision.services import cluster
    from elision.services.config.load import load

    cluster.prepare(config := load("quickstart"), learner=False)
    import ray

    from elision.services.batching import Inbox, Outbox

    @ray.remote(num_cpus=0)
    class Sleeper:
        def __init__(self):
            self.inbox = Inbox(asyncio.sleep, 60)

        async def call(self, method, *arguments):
            return await getattr(self.inbox, method.removeprefix("inbox."))(*arguments)

    @ray.remote(num_cpus=0)
    class Caller:
        def __init__(self, sleeper):
            async def call(*arguments):
                return await sleeper.call.remote(*arguments)

            self.outbox = Outbox(call)

        async def play(self, seconds):
            return await self.outbox.call(seconds, "played")

    with cluster.connect(config, learner=False):
        caller = Caller.remote(Sleeper.remote())
        first = caller.play.remote(60)
        ray.get(caller.play.remote(0.2))
        second = caller.play.remote(2)
        ray.get(caller.play.remote(0.2))
        ray.cancel(first)
        print(ray.get(second, timeout=30))


def test_when_ray_cancels_one_caller_the_calls_of_another_go_on():
    """Ray also cancels the calls that a task made, and the first caller's task starts those of all."""
    done = subprocess.run([sys.executable, Path(__file__)], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "played", done.stderr


if __name__ == "__main__":
    cancel_the_first_of_two_callers()
