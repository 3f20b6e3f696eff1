"""A bare HTTP/1.1 client. A full one would take a third of the machine from the adapter that it measures."""

import asyncio
import ssl
from collections.abc import Sequence

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Client:
    def __init__(self, port: int, context: ssl.SSLContext, headers: Sequence[tuple[str, str]]) -> None:
        self._port, self._context = port, context
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in [("Host", "localhost"), *headers])
        self._idle: list[Streams] = []

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def get(self, path: str) -> tuple[int, bytes]:
        """Each caller that waits at the same time has its own kept-alive connection."""
        reader, writer = await self._connection()
        writer.write(f"GET {path} HTTP/1.1\r\n{self._headers}\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        if length := head.partition(b"\r\ncontent-length:")[2].partition(b"\r")[0]:
            body = await reader.readexactly(int(length))
        else:
            body = b""
            while size := int(await reader.readline(), 16):
                body += (await reader.readexactly(size + 2))[:-2]
            await reader.readline()
        self._idle.append((reader, writer))
        return int(head[9:12]), body

    async def _connection(self) -> Streams:
        while self._idle:
            if not (streams := self._idle.pop())[0].at_eof():
                return streams
        return await asyncio.open_connection("127.0.0.1", self._port, ssl=self._context)
