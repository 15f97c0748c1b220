"""Signed-in, paged access to one repository at a time."""

from collections.abc import AsyncIterator, Collection
from functools import cached_property
from typing import Any

import httpx2

from oxcart_reviewer.github.api import Api
from oxcart_reviewer.github.auth import Auth, choose_auth
from oxcart_reviewer.settings import Settings

PAGE_SIZE = 100
# 3,000 items, which is also where GitHub cuts the list of files.
MOST_PAGES = 30


class GitHub:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api = Api(settings)
        self.redact = self._api.redact

    @cached_property
    def auth(self) -> Auth:
        # Chosen at first use, since reviews of local commits need no credentials.
        return choose_auth(self._api, self._settings)

    async def aclose(self) -> None:
        await self._api.aclose()

    async def request(
        self, method: str, repository: str, path: str, allow: Collection[int] = (), **options: Any
    ) -> httpx2.Response:
        async def send(*also_allow: int) -> httpx2.Response:
            token = await self.auth.token(repository)
            return await self._api.request(
                method, f"/repos/{repository}{path}", token, allow=[*allow, *also_allow], **options
            )

        response = await send(401)
        if response.status_code != 401:
            return response
        self.auth.forget(repository)
        return await send()

    async def items(
        self, repository: str, path: str, most_pages: int = MOST_PAGES
    ) -> AsyncIterator[dict[str, Any]]:
        for page in range(1, most_pages + 1):
            query = {"per_page": PAGE_SIZE, "page": page}
            response = await self.request("GET", repository, path, params=query)
            for item in response.json():
                yield item
            # The link only says that there is more. Its address is not followed.
            if "next" not in response.links:
                return
