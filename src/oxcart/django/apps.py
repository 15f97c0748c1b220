from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class OxcartConfig(AppConfig):
    name = "oxcart.django"
    label = "oxcart"

    def ready(self) -> None:
        autodiscover_modules("tasks")
