"""The process that talks to W&B. It reads JSON lines from `Relay` and prints lines for the user."""

import json
import signal
import sys

from annoshot.core.errors import first_line
from annoshot.core.processes import collect_garbage_sparingly, handle_stop_signals


def main() -> None:
    """Passes each message to the session, until the last one or until the command's process is gone."""
    handle_stop_signals(signal.SIG_IGN)
    collect_garbage_sparingly()
    from annoshot.tracking.session import Session, tell  # W&B is slow to import, and a signal may come meanwhile.

    messages = (json.loads(line) for line in sys.stdin if line.endswith("\n"))
    try:
        _, arguments = next(messages)
        session = Session(**arguments)
        for method, arguments in messages:
            getattr(session, method)(**arguments)
            if method == "finish":
                return
        session.finish(failed=True, preempted=False)
    except Exception as error:
        tell(f"Tracking has stopped, and the results are not affected: {first_line(error)}")
        raise


if __name__ == "__main__":
    main()
