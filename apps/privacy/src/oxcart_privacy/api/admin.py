"""What operators and the app's own backend can ask for."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import BaseModel, Field

from oxcart import JobNotFound
from oxcart_privacy.api.context import PRINTABLE, Ctx, require_admin
from oxcart_privacy.push import Kind

router = APIRouter(prefix="/admin", tags=["admin"], dependencies=[Depends(require_admin)])
Id = Annotated[str, Field(max_length=100, pattern=PRINTABLE, coerce_numbers_to_str=True)]


class NewNotification(BaseModel):
    user_id: Id
    kind: Kind
    subject_id: Id


@router.post("/retention/run", status_code=202)
def run_retention(context: Ctx) -> dict[str, str]:
    return {"run": context.jobs.retention.run().id}


@router.post("/erasure/run", status_code=202)
def run_erasure(context: Ctx) -> dict[str, str]:
    return {"run": context.jobs.erasure.run().id}


@router.get("/runs/{run_id}")
def show_run(context: Ctx, run_id: str) -> dict[str, str | int]:
    """Counts are of jobs: the planners, and one for each upload or user."""
    try:
        run = context.jobs.app.flow(run_id).info()
    except JobNotFound:
        raise HTTPException(404, "There is no such run") from None
    return {"state": run.state, "done": run.done, "dead": run.dead, "pending": run.pending}


@router.post("/notifications", status_code=202)
def notify(context: Ctx, body: NewNotification) -> dict[str, int]:
    user_id = context.require_user(body.user_id)
    with context.services.engine.begin() as connection:
        return {"id": context.notify(connection, user_id, body.kind, body.subject_id)}


@router.get("/notifications")
def list_notifications(context: Ctx, user_id: Annotated[Id, Query()]) -> list[dict[str, Any]]:
    return context.services.notifications.recent(context.require_user(user_id))
