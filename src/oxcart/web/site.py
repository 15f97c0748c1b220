"""What every request to one web application shares."""

from dataclasses import dataclass

from starlette.requests import Request

from oxcart.app import App
from oxcart.web.housekeeping import Housekeeping
from oxcart.web.rate_limit import RateLimit
from oxcart.web.tokens import Tokens


@dataclass
class Site:
    app: App
    tokens: Tokens
    read_only: bool
    max_body: int
    rate_limit: RateLimit | None
    housekeeping: Housekeeping
    stopping: bool = False
    """The server is shutting down, so long polls end early."""


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def prefix_of(request: Request) -> str:
    """The path under which the application is mounted, without a final slash."""
    return str(request.scope.get("root_path", "")).rstrip("/")
