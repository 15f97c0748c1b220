"""The dashboard: pages rendered on the server from `app.admin`, with a small script on top."""

from fastapi import APIRouter

from oxcart.web.dashboard import actions, assets, bulk, job, jobs, overview, pages, reference
from oxcart.web.dashboard.view import error_page

__all__ = ["error_page", "router"]

router = APIRouter()
for module in (overview, jobs, job, pages, reference, actions, bulk, assets):
    router.include_router(module.router)
