import os
import signal

from hypothesis import settings

pytest_plugins = ["mock_server", "tiny_models"]

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test files run side by side, one to a core.
# A shell's background job ignores SIGINT, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
