"""How a run's processes start, and stop: on a signal, and when the process that started them is gone."""

import atexit
import gc
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from annoshot.core.errors import Interrupted

STOP_SIGNALS = [signal.Signals[name] for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]
_FIRST_RANK = "ANNOSHOT_FIRST_RANK_PID"


def collect_garbage_sparingly() -> None:
    """For our own processes. Full collections over torch's million objects take a third of starting and ending."""
    gc.set_threshold(*gc.get_threshold()[:2], 10_000)
    atexit.register(gc.freeze)


def handle_stop_signals(handler: Any) -> dict[signal.Signals, Any]:
    """Installs a handler for the stop signals and returns the ones that it replaced."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, handler) for number in STOP_SIGNALS}


@contextmanager
def supervised() -> Iterator[None]:
    """Raises `Interrupted` on a stop signal, and ends a rank whose launcher has died."""
    # Lightning starts the other ranks as children of the first, which passes them this variable.
    first_rank = int(os.environ.setdefault(_FIRST_RANK, str(os.getpid())))
    is_child = first_rank != os.getpid()
    done = threading.Event()
    if is_child or "TORCHELASTIC_RUN_ID" in os.environ:
        parent = first_rank if is_child else os.getppid()
        threading.Thread(target=_exit_with, args=(parent, done), daemon=True).start()
    earlier = handle_stop_signals(_interrupt)
    try:
        yield
    except Interrupted as stop:
        if not is_child:
            raise
        # The first rank reports the stop. Lightning would kill it if a child failed meanwhile.
        os.kill(first_rank, stop.signal)
        raise SystemExit(0) from None
    except Exception:
        if is_child:
            time.sleep(3)  # If the first rank failed, this is only an echo of its error: go quietly with it.
        raise
    finally:
        done.set()
        for number, handler in earlier.items():
            signal.signal(number, handler)
        os.environ.pop(_FIRST_RANK, None)


def follow_parent(parent: int) -> None:
    """Makes a worker leave signals to the process that started it, and end when that is gone."""
    collect_garbage_sparingly()
    handle_stop_signals(signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent, threading.Event()), daemon=True).start()


def _interrupt(number: int, frame: FrameType | None) -> None:
    handle_stop_signals(signal.SIG_IGN)
    raise Interrupted(number)


def _exit_with(parent: int, done: threading.Event) -> None:
    while not done.wait(0.1):
        if os.getppid() != parent:
            os._exit(1)
