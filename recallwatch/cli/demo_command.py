"""`recallwatch demo`: a throwaway server with simulated traffic."""

import tempfile
from functools import partial
from pathlib import Path

from recallwatch.cli.server_commands import AllowOpen, Host, Notify, Port, load_settings

# All that is taken from the environment: who may reach the server. The rest may name real data or real receivers.
_INHERITED = ("host", "http_port", "token", "allow_open", "allowed_hosts", "log_format")


def demo(host: Host = None, port: Port = None, notify: Notify = None, allow_open: AllowOpen = False) -> None:
    """Watch a drop in recall being caught, on simulated data. Nothing is kept, and no real data is touched."""
    from recallwatch.cli import roles
    from recallwatch.cli.token_file import with_file_token
    from recallwatch.demo.play import play
    from recallwatch.settings import Settings

    given = load_settings(host=host, http_port=port, notify=notify or None, allow_open=allow_open or None)
    given = with_file_token(given)
    kept = {name: getattr(given, name) for name in _INHERITED}
    with tempfile.TemporaryDirectory(prefix="recallwatch-demo-") as directory:
        settings = Settings.model_construct(**kept, data_dir=Path(directory), notify=given.notify if notify else [])
        roles.serve(settings, partial(play, token=given.token.get_secret_value() if given.token else None))
