"""Just enough HTTP/1.1. A library's client could not show what arrives after it hangs up."""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

HOST = "127.0.0.1"
BROKEN = (OSError, asyncio.IncompleteReadError)


@dataclass(slots=True)
class Message:
    start: str
    headers: dict[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return self.start.startswith("HTTP/1.1 2")


async def read_message(reader: asyncio.StreamReader) -> Message:
    start, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode().split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    while "transfer-encoding" in headers:
        size = int(await reader.readuntil(b"\r\n"), 16)
        body += (await reader.readexactly(size + 2))[:-2]
        if not size:
            break
    return Message(start, headers, body)


def encode(start: str, headers: dict[str, str], body: object) -> bytes:
    text = "" if body is None else json.dumps(body)
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    lines += f"content-type: application/json\r\ncontent-length: {len(text)}\r\n"
    return f"{start}\r\n{lines}\r\n{text}".encode()


@dataclass(slots=True)
class Exchange:
    """`reply` is None if none came whole and in time. `late` reads on after a hang-up."""

    sent: bool
    reply: Message | None = None
    late: asyncio.Task[Message | None] | None = None


class Client:
    def __init__(self) -> None:
        self.idle = defaultdict[int, list[tuple[asyncio.StreamReader, asyncio.StreamWriter]]](list)
        # The event loop keeps no task alive by itself.
        self.lingering: set[asyncio.Task[Message | None]] = set()

    async def request(
        self, port: int, line: str, headers: dict[str, str], body: object, patience: float
    ) -> Exchange:
        try:
            reader, writer = await self.connect(port)
        except OSError:
            return Exchange(sent=False)
        writer.write(encode(f"{line} HTTP/1.1", {"host": f"{HOST}:{port}"} | headers, body))
        reading = asyncio.create_task(read_reply(reader))
        await asyncio.wait([reading], timeout=patience)
        if not reading.done():
            # To the server this is a close, but what it has already written can still be read.
            with suppress(OSError):
                writer.write_eof()
            self.lingering.add(reading)
            reading.add_done_callback(self.lingering.discard)
            reading.add_done_callback(lambda _: writer.close())
            return Exchange(sent=True, late=reading)
        if reply := reading.result():
            self.idle[port].append((reader, writer))
        else:
            writer.close()
        return Exchange(sent=True, reply=reply)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self.idle[port]:
            reader, writer = self.idle[port].pop()
            if not reader.at_eof() and not writer.is_closing():
                return reader, writer
            writer.close()
        return await asyncio.open_connection(HOST, port)


async def read_reply(reader: asyncio.StreamReader) -> Message | None:
    with suppress(*BROKEN):
        return await read_message(reader)
    return None
