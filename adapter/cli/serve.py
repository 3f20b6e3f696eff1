"""Wires the layers into a server, and runs it until a signal."""

import asyncio
import gc
import logging
import signal
from contextlib import AsyncExitStack
from functools import partial

import uvloop

from adapter import __version__
from adapter.cli import flags, goflags, options
from adapter.cli.reloading import Reloader, load_rules
from adapter.kube.access import Access
from adapter.kube.client import KubeClient
from adapter.kube.discovery import Discovery
from adapter.kube.objects import Objects
from adapter.metrics.service import Service
from adapter.rules.documents import read_bytes
from adapter.rules.problems import Report
from adapter.rules.ruleset import DEFAULT_RULES
from adapter.server.api import Api
from adapter.server.authentication import Authenticator
from adapter.server.authorization import Authorizer
from adapter.server.http import HttpServer
from adapter.server.tls import serving_context
from adapter.server.trust import Trust
from adapter.support import logs
from adapter.support.errors import AdapterError, ConfigError
from adapter.support.tasks import Background

log = logging.getLogger(__name__)

_ROLES = ("lister", "authentication", "authorization")


def serve(parsed: goflags.Parsed) -> int:
    values = parsed.values
    if values["logging-format"] not in ("text", "json"):
        raise ConfigError("--logging-format must be text or json")
    if not 0 < values["secure-port"] < 65536:
        raise ConfigError("--secure-port must be from 1 to 65535")
    logs.configure(
        as_json=values["logging-format"] == "json", level=logging.DEBUG if values["v"] >= 6 else logging.INFO
    )
    for reason, ignored in flags.NO_EFFECT.items():
        for flag in ignored:
            if flag.name in parsed.given:
                log.info("--%s has no effect: %s", flag.name, reason)
    try:
        uvloop.run(_run(values))
    except AdapterError as error:
        for line in str(error).splitlines():
            log.error("%s", line)
        return 1
    return 0


async def _run(values: options.Values) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as cleanup:
        starting = asyncio.create_task(_start(values, cleanup, stopping))
        signalled = asyncio.create_task(stopping.wait())
        await asyncio.wait([starting, signalled], return_when=asyncio.FIRST_COMPLETED)
        if starting.cancel():
            await asyncio.wait([starting])
            return
        server = starting.result()
        await signalled
        log.info("shutting down")
        # Endpoints take a moment to drop this pod, and requests arrive until they have.
        server.draining = True
        await asyncio.sleep(values["shutdown-delay-duration"])
        await server.close()


async def _start(values: options.Values, cleanup: AsyncExitStack, stopping: asyncio.Event) -> HttpServer:
    settings, tls = options.service_settings(values), options.tls_options(values)
    trust, authorization = Trust(options.trust_options(values)), options.authorization_options(values)
    file = values["config"] or DEFAULT_RULES
    content = read_bytes(Report(file))
    rules = load_rules(file, content)

    clients: dict[str, KubeClient] = {}
    kubeconfigs = [values[f"{role}-kubeconfig"] or values["kubeconfig"] for role in _ROLES]
    for kubeconfig in dict.fromkeys(kubeconfigs):
        clients[kubeconfig] = client = KubeClient(Access(kubeconfig))
        cleanup.push_async_callback(client.close)
        client.access.tls(await client.access.login())
    lister, authenticating, authorizing = (clients[kubeconfig] for kubeconfig in kubeconfigs)

    background = Background()
    cleanup.push_async_callback(background.stop)
    discovery, objects = Discovery(lister), Objects(lister, background)
    create = partial(Service.create, settings=settings, discovery=discovery, objects=objects)
    reloader = Reloader(file, content, await create(rules), create)
    cleanup.push_async_callback(reloader.close)
    await trust.start(authenticating, background)
    await discovery.try_refresh()
    background.keep("discovery", discovery.run)

    api = Api(
        Authenticator(trust, authenticating, values["authentication-token-webhook-cache-ttl"]),
        Authorizer(authorizing, authorization),
        lambda: reloader.service.context,
        lambda: {"informer-sync": objects.synced and discovery.synced, "shutdown": not stopping.is_set()},
    )
    server, address, port = HttpServer(api), values["bind-address"], values["secure-port"]
    await server.listen(address, port, serving_context(tls, trust), share_port=values["permit-port-sharing"])
    reloader.start(background)
    # What exists now lives for ever, and a request's garbage has no cycles: keep collections rare and short.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    log.info("metrics-adapter %s serves on %s:%d, with the rules in %s", __version__, address, port, file)
    return server
