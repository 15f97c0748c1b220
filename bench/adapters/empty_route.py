"""A FastAPI route that does nothing, on the server that `oxcart serve` uses."""

import sys

from fastapi import FastAPI

from oxcart.web.server import serve

web = FastAPI()


@web.post("/v1/jobs")
async def nothing() -> None:
    pass


if __name__ == "__main__":
    serve(web, port=int(sys.argv[1]))
