"""The store: a directory that holds queries, answers and clips, and outlives any run."""

from rlhf_data.store.database import DATABASE, VERSION
from rlhf_data.store.jobs import JobState, JobStatus
from rlhf_data.store.store import Answer, Store

__all__ = ["DATABASE", "VERSION", "Answer", "JobState", "JobStatus", "Store"]
