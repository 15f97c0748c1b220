from settings import *  # noqa: F403

INSTALLED_APPS = ["shop", "oxcart.django"]
TASKS = {
    "default": {
        "BACKEND": "oxcart.django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"name": "shop", "attempts": 3},
    },
    "other": {"BACKEND": "oxcart.django.Backend", "OPTIONS": {"name": "other"}},
}
