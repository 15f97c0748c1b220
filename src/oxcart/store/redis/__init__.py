"""The store on Redis or Valkey. `lua/shared/base.lua` describes its keys."""

from oxcart.store.redis.store import RedisStore

__all__ = ["RedisStore"]
