from elision.api import Group, OmissionReward, count_tokens


class Brevity(OmissionReward):
    """Pays a success more the less it wrote: a half for 100 tokens."""

    def score(self, group: Group) -> list[float]:
        return [episode.success * 100 / (100 + count_tokens(episode.turns).generated) for episode in group]
