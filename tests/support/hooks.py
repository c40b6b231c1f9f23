import json
import time

from tests.support import cli


def until(condition):
    give_up = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < give_up, "it did not happen in a minute"
        time.sleep(0.02)
    return value


def socket_in(state):
    return next((path for path in state.glob("plugward/hook/*") if path.is_socket()), None)


def start_hook_server(state, env):
    """Any event starts it. One that finds its code changing under it leaves, so ask again."""

    def ask():
        cli("hook", "codex", cwd=state, env=env | {"XDG_STATE_HOME": str(state)})
        give_up = time.monotonic() + 5  # to ask again at once would only slow it down
        until(lambda: socket_in(state) or time.monotonic() > give_up)
        return socket_in(state)

    return until(ask)


def hook(agent, project, event, *words, env=None):
    """The reply to an event."""
    done = cli("hook", agent, *words, cwd=project, input=json.dumps(event), env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
