"""Testing code that enqueues and handles jobs, with the real rules and no server."""

from oxcart.testing.box import Sandbox, sandbox
from oxcart.testing.direct_job import DirectJob
from oxcart.testing.stepper import Ran

__all__ = ["DirectJob", "Ran", "Sandbox", "sandbox"]
