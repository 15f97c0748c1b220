import pytest

from oxcart_reviewer.model import open_model
from oxcart_reviewer.redact import Redactor
from oxcart_reviewer.settings import ConfigError


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"slack_url": "hooks.example/hunter2"}, "REVIEWER_SLACK_URL: must be an http"),
        ({"github_app_id": 1, "github_app_key": "hunter2"}, "REVIEWER_GITHUB_APP_KEY: .*pem"),
        ({"github_app_id": 1, "github_token": "hunter2"}, "REVIEWER_GITHUB_APP_KEY"),
        ({"webhook_secret": " "}, "REVIEWER_WEBHOOK_SECRET: is blank"),
        ({"github_token": "hunter2\nhunter2"}, "REVIEWER_GITHUB_TOKEN: must be one word"),
        ({"token_budget": "lots"}, "REVIEWER_TOKEN_BUDGET: .*integer"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_shown(configure, values, message):
    with pytest.raises(ConfigError, match=message) as raised:
        configure(**values)
    assert "hunter2" not in str(raised.value)


def test_values_are_read_as_people_type_them(configure):
    settings = configure(github_token="abc\r\n", exclude="*.lock, vendor/*", slack_url="")
    assert settings.github_token.get_secret_value() == "abc"
    assert settings.exclude == ("*.lock", "vendor/*")
    assert settings.slack_url is None


@pytest.mark.parametrize(
    ("model", "message"),
    [("", "REVIEWER_MODEL="), ("test", "no provider"), ("openai:gpt-5", "OPENAI_API_KEY")],
)
def test_no_usable_model_says_how_to_configure_one(configure, model, message):
    with pytest.raises(ConfigError, match=message):
        open_model(configure(model=model))


def test_credentials_and_token_shapes_are_redacted(configure, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "provider-key")
    redact = Redactor(configure(webhook_secret="webhook-secret", model_key="none"))
    text = f"provider-key webhook-secret ghs_{'a' * 200} none"
    assert redact(text) == "[redacted] [redacted] [redacted] none"
