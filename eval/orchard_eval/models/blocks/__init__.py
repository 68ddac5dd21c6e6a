"""The papers' blocks, one a file. A block's `fold()` rewrites it for deployment with the same output."""

import orchard_eval.models.offline  # noqa: F401
