"""The format, sizes and lifetimes that every store keeps to. Lua uses the same names."""

FORMAT = 2
"""Format 1 is migrated by `sqlite/migration.py` and `redis/lua/requests/setup/migrate.lua`."""

PAGE = 1000
"""The most jobs, or other items, in one request or reply."""
MAX_UNBATCHED = 250
"""The `Capabilities.max_unbatched` that suits every store, for plans made before one is open."""
INLINE_BYTES = 4096
"""Larger arguments and results are kept apart from their job, so that handling it is cheap."""
REPLY_BYTES = 1 << 19
"""A reply that carries many jobs' arguments or results ends once it is past this size."""
FETCH_BYTES = 1 << 25
"""A fetch reads no more large values while it holds the write lock once it is past this size."""
MAX_DONE = 100_000
"""Done jobs kept in a queue, and as many cancelled ones. The oldest go first."""
MAX_DONE_BYTES = 1 << 30
"""The budget for the large values of a queue's done jobs: arguments, results and checkpoints.

Parents' results count too. On Redis it is at most half of maxmemory. The oldest jobs that keep over
INLINE_BYTES are removed first.
"""
REMEMBERED_UPDATES = 4
"""How many of a job's latest updates with log lines a store recognises if they are resent.

A consumer resends a failed exchange before any new one, so only those that were in flight beside it
can come between.
"""
KEEP_CANCELLED = 3_600_000
KEEP_FLOW = 86_400_000
"""How long a flow is kept once it has ended and has no dead member. Runs in a history stay."""
MAX_FLOWS = 100_000
KEEP_STAGE = 86_400_000
"""How long an uncommitted stage is kept after its last page was written."""
KEEP_FOR_HANDLERS = 86_400_000
"""However short its `keep_dead`, a job stays this long for its on_dead handlers to read."""
KEEP_EXTERNAL_DEATH = 60_000
"""How long an external queue's dead job waits to be announced if the app has had no worker."""
ANY_WORKER = "*"
"""Stands for the queue of a death that a worker of any queue may announce."""
MAX_ERRORS = 100
MAX_LOG_LINES = 200
MAX_RUNS = 100
KEEP_DROPPED = 30 * 86_400_000
"""How long a schedule that is no longer declared keeps its history and its pause."""
SWEEP_GAP = 2000
"""A longer time without a sweep means that no worker was there to fire schedules."""
MAX_NESTING = 8
"""How deep pipelines nest. A deeper one goes beside the one that handed it off, so that a loop of
pipelines costs the same at every turn."""
MAX_WAITERS = 100
"""How many flows that wait for a pipeline are searched for a cycle. With more, one is assumed."""
TRAIL_LIMIT = 100
REMARK_BYTES = 200
"""How much of an error or a reason a flow's trail keeps."""
MAX_STARTABLE = 10_000
"""`CountStartable` stops here, so that it is cheap at any backlog."""
GROUPS_COUNTED = 20
SAMPLE_EVERY = 10_000
MAX_SAMPLES = 360
STAGE_DEPENDANT = "stage "
"""The prefix of "stage STAGE ID": how a stage is listed among a job's dependants."""
SERVER_RELEASE = "server:"
"""Starts the name of an HTTP server's release: see `RegisterRelease`."""
LOST_TASK = "(lost)"
"""The task of a job whose record was deleted from outside."""

REDRIVEN = " redriven"
"""Added to a member's id to name its result after a redrive, if its batch is `sealed`."""
LIMIT_BUCKETS = 100
"""A shared limit's window is logged in this many parts, which bounds the size of its state."""
LIMIT_GRACE = 1000
"""How late a shared limit's tickets may be, or a tenth of its window, and not seem abandoned."""
BULK_LOOK_AHEAD = 500
"""How many other jobs a fetch looks past to fill a bulk call."""
BULK_READ = 128
"""How many ready jobs are read at a time to fill a bulk call."""
BULK_RETRY_WAIT = 250
"""How long a group's bulk retries wait if a call of its other retries is running."""
KEEP_CALLS = 3_600_000
"""How long a store remembers which running jobs share a bulk call."""
