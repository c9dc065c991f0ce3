"""An environment whose steps take as long as a real tool's."""

import asyncio
import math
import random

from elision.rollout.envs.babyai.environment import BabyAI


class SlowBabyAI(BabyAI):
    """A step waits a log-normal time, with σ = 1."""

    def __init__(self, median_seconds=0.2, **options):
        super().__init__(**options)
        self.median_seconds = median_seconds

    async def step(self, action):
        await asyncio.sleep(random.lognormvariate(math.log(self.median_seconds), 1))
        return super().step(action)
