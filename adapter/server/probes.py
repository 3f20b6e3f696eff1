"""/healthz, /livez and /readyz. None depends on Prometheus: restarting the adapter would not bring it back."""

from collections.abc import Mapping

from adapter.server.replies import TEXT, Reply
from adapter.server.routes import no_route
from adapter.support.errors import StatusError


def serve(probe: str, checks: Mapping[str, bool], only: list[str], query: Mapping[str, str]) -> Reply:
    checks = {"ping": True, **checks}
    if only:
        if len(only) > 1 or only[0] not in checks:
            raise no_route()
        checks = {only[0]: checks[only[0]]}
    excluded = query.get("exclude", "").split(",")
    if failed := [name for name, passed in checks.items() if not passed and name not in excluded]:
        raise StatusError(f"{probe} check failed: {', '.join(failed)}")
    if "verbose" not in query:
        return Reply([b"ok"], TEXT)
    lines = [f"[+]{name} {'excluded: ok' if name in excluded else 'ok'}\n" for name in checks]
    return Reply([f"{''.join(lines)}{probe} check passed\n".encode()], TEXT)
