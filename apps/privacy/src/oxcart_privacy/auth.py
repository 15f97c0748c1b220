"""Who is calling: a user, by JWT, or an admin, by token."""

import hmac
from datetime import timedelta
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from oxcart_privacy.database import now
from oxcart_privacy.errors import ConfigError
from oxcart_privacy.settings import Auth

_PublicKey = rsa.RSAPublicKey | ec.EllipticCurvePublicKey


class Authenticator:
    def __init__(self, settings: Auth) -> None:
        if settings.admin_token is None:
            raise ConfigError("auth.admin_token: the API needs one (PRIVACY_AUTH__ADMIN_TOKEN)")
        self._settings = settings
        self._admin_token = settings.admin_token.get_secret_value().encode()
        self._key: str | _PublicKey
        # The key decides the algorithm. A token's own header never does.
        if settings.jwt_secret and not settings.jwt_public_key:
            self._key, self._algorithm = settings.jwt_secret.get_secret_value(), "HS256"
        elif settings.jwt_public_key and not settings.jwt_secret:
            self._key, self._algorithm = _read_public_key(settings.jwt_public_key)
        else:
            raise ConfigError("auth.jwt_secret: the API needs either this or auth.jwt_public_key")

    def is_admin(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self._admin_token)

    def subject(self, token: str) -> str:
        """The user's id as text, or jwt.InvalidTokenError."""
        claims = jwt.decode(
            token,
            self._key,
            [self._algorithm],
            audience=self._settings.jwt_audience,
            issuer=self._settings.jwt_issuer,
            leeway=10,
            options={"require": ["exp", "sub"], "verify_sub": False},  # Many issuers use a number.
        )
        return str(claims["sub"])


def issue_token(settings: Auth, user_id: object) -> str:
    if settings.jwt_secret is None:
        raise ConfigError("auth.jwt_secret: needed to sign a token")
    claims = {
        "sub": str(user_id),
        "exp": now() + timedelta(hours=1),
        "aud": settings.jwt_audience,
        "iss": settings.jwt_issuer,
    }
    present = {name: value for name, value in claims.items() if value}
    return jwt.encode(present, settings.jwt_secret.get_secret_value(), "HS256")


def _read_public_key(path: Path) -> tuple[_PublicKey, str]:
    try:
        key = load_pem_public_key(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"auth.jwt_public_key: {path}: {error.strerror}") from None
    except ValueError:
        key = None
    if isinstance(key, rsa.RSAPublicKey):
        return key, "RS256"
    if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1):
        return key, "ES256"
    raise ConfigError(f"auth.jwt_public_key: {path} is not an RSA or P-256 public key in PEM form")
