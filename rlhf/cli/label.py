"""`rlhf label`."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from rlhf.labelling.server import PageOptions, serve
from rlhf_data import Store
from rlhf_data.raters import agreement


@dataclass(frozen=True)
class Arguments:
    """Serve the labelling page for a store, until Ctrl-C."""

    store: Positional[Path]
    """The store's directory, such as runs/NAME/store."""
    page: PageOptions = field(default_factory=PageOptions)


def main(arguments: Arguments) -> None:
    """Serve the page for `arguments.store` until Ctrl-C, then print the raters' agreement."""
    store = Store(arguments.store)
    with suppress(KeyboardInterrupt), serve(store, arguments.page):
        pending_count = store.count_pending_queries()
        print(f"Queries waiting: {pending_count:,}. Press Ctrl-C to stop.", flush=True)
        while True:
            time.sleep(3600)
    print(f"\n{agreement(store)}")
    raise SystemExit(0)  # After a normal return, `InterruptHandler` would raise the signal again.
