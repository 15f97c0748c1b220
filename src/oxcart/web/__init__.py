"""The HTTP API and the dashboard, as an ASGI application. It needs the extra `web`."""

from oxcart.web.application import create_app, sign_in_path

__all__ = ["create_app", "sign_in_path"]
