"""The subprocess that steps some of a `SubprocessEnv`'s environments.

Its argument is the file descriptor of a connection, on which it receives `(method, arguments)` and
replies `(result, error)`. The first request creates the environments.
"""

import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium

from rlhf_control.envs.gymnasium import GymnasiumEnv
from rlhf_data import InputError


def serve_requests(connection: Connection) -> None:
    """Answer the requests on `connection` until one is `close`."""
    env, method = None, ""
    while method != "close":
        request, result = connection.recv_bytes(), None
        try:
            method, arguments = pickle.loads(request)
            if env is None:
                env = _create_env(*arguments)
            else:
                result = getattr(env, method)(*arguments)
            reply = cloudpickle.dumps((result, None))
        except Exception as error:  # The user's exception class may not exist in the parent.
            message = f"an environment's subprocess failed:\n{traceback.format_exc()}"
            reply = pickle.dumps(
                (None, error if type(error) is InputError else RuntimeError(message))
            )
        connection.send_bytes(reply)


def _create_env(registration: Any, *arguments: Any) -> GymnasiumEnv:
    if registration:
        gymnasium.registry.setdefault(registration.id, registration)
    return GymnasiumEnv(*arguments)


def _exit_with_parent() -> None:
    """Kill this process and its children once the parent's end of standard input closes."""
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    watchdog = threading.Thread(target=_exit_with_parent, daemon=True)
    watchdog.start()
    try:
        serve_requests(Connection(int(sys.argv[1])))
    except EOFError, ConnectionError:  # The parent has died.
        watchdog.join()
