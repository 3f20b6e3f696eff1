"""HTTPS connections: their limits, their client certificate, and an orderly end."""

import asyncio
import logging
import math
import os
import ssl
import time
import zlib
from collections.abc import Awaitable
from typing import cast

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong

from adapter.server.api import REQUEST_SECONDS, Api
from adapter.server.authentication import Peer
from adapter.server.replies import Reply, status_reply
from adapter.server.trust import presented_chain
from adapter.support.errors import BadRequest, ConfigError, TooManyRequests

MAX_URL_BYTES = 32 * 1024
MAX_HEADER_BYTES = 32 * 1024
MAX_HEADERS = 1000
MAX_HEAD_BYTES = 256 * 1024
MAX_CONNECTIONS = 1000
HANDSHAKE_SECONDS = 10.0
# For a request's line and headers, from their first byte or from the connection's start.
HEAD_SECONDS = 10.0
# Longer than the aggregator keeps an idle connection (90 s), so that it never sends on one that we are closing.
IDLE_SECONDS = 120.0
GZIP_ABOVE_BYTES = 128 * 1024

# aiohttp logs each malformed request and dropped connection, which say nothing of the adapter's health.
_SILENT = logging.Logger("http", logging.CRITICAL)


class _Connection(web.RequestHandler):
    peer: Peer | None = None
    _head_bytes = 0
    _head_deadline = math.inf
    _head_timer: asyncio.TimerHandle | None = None
    _busy = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.refuse(status_reply(BadRequest(f"a request may be at most {MAX_HEAD_BYTES // 1024} KiB")))
            return
        if data and not self._busy:
            self._await_head()
        super().data_received(data)

    def begin_request(self) -> None:
        self._busy, self._head_bytes, self._head_deadline = True, 0, math.inf

    def end_request(self) -> None:
        self._busy = False

    def _await_head(self) -> None:
        self._head_deadline = min(self._head_deadline, time.monotonic() + HEAD_SECONDS)
        if self._head_timer is None:
            self._check_head()

    def _check_head(self) -> None:
        """One timer outlasts many requests, since setting one for each would cost more than reading it."""
        self._head_timer, left = None, self._head_deadline - time.monotonic()
        if left <= 0:
            self.force_close()
        elif left < math.inf:
            self._head_timer = asyncio.get_running_loop().call_later(left, self._check_head)

    def refuse(self, reply: Reply) -> None:
        """Answers before a whole request has been read."""
        if self.transport and not self.transport.is_closing():
            body = b"".join(reply.parts)
            head = f"HTTP/1.1 {reply.status} Refused\r\nContent-Type: {reply.content_type}\r\nConnection: close\r\n"
            self.transport.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        self.force_close()

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        # aiohttp's own message quotes the offending line, which may be a credential.
        too_long = f"the URL and each header may be at most {MAX_URL_BYTES // 1024} KiB"
        malformed = f"the request is not valid HTTP, or has more than {MAX_HEADERS} headers"
        response = _response(status_reply(BadRequest(too_long if isinstance(exc, LineTooLong) else malformed)))
        response.force_close()
        return response


def _response(reply: Reply) -> web.Response:
    return web.Response(body=b"".join(reply.parts), status=reply.status, headers=_headers(reply))


def _headers(reply: Reply) -> dict[str, str]:
    return {"Content-Type": reply.content_type, "Cache-Control": "no-cache, private", **reply.headers}


class HttpServer:
    def __init__(self, api: Api) -> None:
        self.draining = False
        self._api = api
        self._manager = web.Server(self._handle)
        self._listener: asyncio.Server | None = None

    async def listen(self, address: str, port: int, context: ssl.SSLContext, *, share_port: bool) -> None:
        host = None if address in ("", "0.0.0.0", "::") else address  # None is every address, IPv4 and IPv6.
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._accept,
                host,
                port,
                ssl=context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS,
                ssl_shutdown_timeout=2.0,
                reuse_port=share_port,
                backlog=1024,
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ConfigError(f"cannot listen on {address}:{port}: {cause}") from None

    async def close(self) -> None:
        """Stops listening, and waits for the requests in flight."""
        if self._listener:
            self._listener.close()
        self._manager.pre_shutdown()
        await self._manager.shutdown(REQUEST_SECONDS)

    def _accept(self) -> _Connection:
        return _Connection(
            self._manager,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            max_line_size=MAX_URL_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
            auto_decompress=False,
            access_log=_SILENT,
            logger=_SILENT,
        )

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        connection.begin_request()
        try:
            if connection.peer is None and len(self._manager.connections) > MAX_CONNECTIONS:
                reply, last = status_reply(TooManyRequests(f"more than {MAX_CONNECTIONS} connections are open")), True
            else:
                connection.peer = connection.peer or Peer(presented_chain(request.get_extra_info("ssl_object")))
                reply = await self._api.answer(request.method, request.raw_path, request.headers, connection.peer)
                last = self.draining
            if sum(map(len, reply.parts)) > GZIP_ABOVE_BYTES and request.method == "GET":
                return await _within_deadline(request, _stream(request, reply, last))
            response = _response(reply)
            if last:
                response.force_close()
            return response
        finally:
            connection.end_request()


async def _within_deadline(request: web.BaseRequest, sending: Awaitable[web.StreamResponse]) -> web.StreamResponse:
    """A client that does not read a large answer must not hold it in memory for ever."""
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            return await sending
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        return web.Response(status=504)


async def _stream(request: web.BaseRequest, reply: Reply, last: bool) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers=_headers(reply))
    response.headers.add("Vary", "Accept-Encoding")
    packer = None
    if "gzip" in (each.strip() for each in request.headers.get("Accept-Encoding", "").split(",")):
        response.headers["Content-Encoding"] = "gzip"
        packer = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    if last:
        response.force_close()
    await response.prepare(request)
    for part in reply.parts:
        await response.write(packer.compress(part) if packer else part)
        await asyncio.sleep(0)
    await response.write_eof(packer.flush() if packer else b"")
    return response
