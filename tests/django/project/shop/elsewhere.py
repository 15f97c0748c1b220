"""Nothing imports this at start-up."""

from django.tasks import task

from shop.models import Order


@task
def order(email):
    return Order.objects.create(email=email).email
