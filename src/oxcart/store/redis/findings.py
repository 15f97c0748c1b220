"""What a server's INFO says about its fitness to keep jobs."""

from collections.abc import Iterator

from oxcart.store.reads import Finding


def of_server(info: dict[str, str]) -> Iterator[Finding]:
    """The checks that every process makes at its start."""
    if not info:
        message = "this user may not run INFO, so the version and eviction policy are unchecked"
        yield Finding("warning", "version", message, "grant it +info")
        return
    version = info.get("redis_version", "0")
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    if int(version.partition(".")[0]) < 7:
        yield Finding("error", "version", f"{name} is too old", "use Redis 7 or later, or Valkey")
    else:
        yield Finding("ok", "version", name)

    policy = info.get("maxmemory_policy", "noeviction")
    remedy = "set maxmemory-policy to noeviction"
    if policy.startswith("allkeys"):
        yield Finding("error", "eviction", f"maxmemory-policy {policy} would delete jobs", remedy)
    elif policy != "noeviction":
        message = f"under maxmemory-policy {policy}, a full server may store a resent job twice"
        yield Finding("warning", "eviction", message, remedy)
    else:
        yield Finding("ok", "eviction", "nothing is evicted")


def of_set_up(info: dict[str, str], sampled_keys: list[bytes]) -> Iterator[Finding]:
    """The further checks of `oxcart doctor`."""
    if info.get("aof_enabled") == "1":
        yield Finding("ok", "persistence", "the append-only file is on")
    elif info:
        message = "the append-only file is off, so a crash loses all since the last snapshot"
        yield Finding("warning", "persistence", message, "set appendonly to yes")

    used, limit = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if limit and used > 0.9 * limit:
        message = f"{used * 100 // limit}% of maxmemory is used; at 100% new jobs are refused"
        yield Finding("warning", "memory", message, "raise maxmemory, or purge dead jobs")

    if foreign := sum(not key.startswith(b"oxcart:") for key in sampled_keys):
        message = (
            f"{foreign} of {len(sampled_keys)} sampled keys are another program's; "
            "if that is a cache, flushing it deletes the jobs too"
        )
        yield Finding("warning", "sharing", message, "give Oxcart its own database or server")
    else:
        yield Finding("ok", "sharing", "no other program's keys were found")
