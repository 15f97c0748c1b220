from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("position", models.BigAutoField(primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=100)),
                ("id", models.CharField(max_length=32)),
                ("part", models.IntegerField()),
                ("parts", models.IntegerField()),
                ("body", models.BinaryField()),
                ("created_at", models.BigIntegerField()),
                ("retry_at", models.BigIntegerField(default=0)),
                ("error", models.TextField(default="")),
            ],
            options={
                "db_table": "oxcart_outbox",
                "default_permissions": (),
                "indexes": [models.Index(fields=["id", "part"], name="oxcart_outbox_id_part")],
            },
        ),
    )
