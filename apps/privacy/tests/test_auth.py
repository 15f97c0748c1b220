import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from oxcart_privacy.auth import Authenticator, issue_token
from oxcart_privacy.errors import ConfigError
from oxcart_privacy.settings import Auth

ADMIN, SECRET = "a" * 32, "s" * 32
SETTINGS = Auth(admin_token=ADMIN, jwt_secret=SECRET, jwt_audience="app", jwt_issuer="login")


def claims(**changes):
    valid = {"sub": "1", "exp": time.time() + 600, "aud": "app", "iss": "login"}
    return {name: value for name, value in (valid | changes).items() if value is not None}


def test_a_valid_token_gives_its_subject():
    auth = Authenticator(SETTINGS)
    assert auth.subject(issue_token(SETTINGS, 7)) == "7"
    assert auth.subject(jwt.encode(claims(sub=7), SECRET)) == "7"


@pytest.mark.parametrize(
    "changes", [{"exp": 1}, {"exp": None}, {"sub": None}, {"aud": "other"}, {"iss": "other"}]
)
def test_wrong_claims_are_refused(changes):
    with pytest.raises(jwt.InvalidTokenError):
        Authenticator(SETTINGS).subject(jwt.encode(claims(**changes), SECRET))


@pytest.mark.parametrize(("key", "algorithm"), [("x" * 32, "HS256"), (None, "none")])
def test_a_wrong_signature_is_refused(key, algorithm):
    with pytest.raises(jwt.InvalidTokenError):
        Authenticator(SETTINGS).subject(jwt.encode(claims(), key, algorithm))


@pytest.mark.parametrize("algorithm", ["RS256", "ES256"])
def test_a_public_key_accepts_its_own_algorithm_only(tmp_path, algorithm):
    is_rsa = algorithm == "RS256"
    key = (
        rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())
    )
    file = tmp_path / "key.pem"
    file.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    auth = Authenticator(SETTINGS.model_copy(update={"jwt_secret": None, "jwt_public_key": file}))
    assert auth.subject(jwt.encode(claims(), key, algorithm)) == "1"
    with pytest.raises(jwt.InvalidAlgorithmError):
        auth.subject(jwt.encode(claims(), SECRET))


def test_only_the_admin_token_is_an_admins():
    auth = Authenticator(SETTINGS)
    assert [auth.is_admin(t) for t in (ADMIN, ADMIN[:-1], "", "é")] == [True, False, False, False]


@pytest.mark.parametrize("missing", ["admin_token", "jwt_secret"])
def test_the_api_has_no_open_mode(missing):
    with pytest.raises(ConfigError, match=f"auth.{missing}"):
        Authenticator(SETTINGS.model_copy(update={missing: None}))
