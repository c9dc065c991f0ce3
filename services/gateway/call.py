"""A request to the gateway, once it has been let in."""

from typing import NamedTuple

from starlette.requests import Request

from elision.services.gateway import apis


class Call(NamedTuple):
    request: Request
    api: apis.Api
    path: str
    """After the base URL and its version."""
    data: bytes
    episode: str = ""

    @property
    def completes(self) -> bool:
        """Whether it asks a model for a reply."""
        return self.request.method == "POST" and bool(apis.at(self.path))
