"""Real SDKs on both sides of a turn whose connections do not last."""

import asyncio
import contextlib
import threading

import openai
import pytest
from conftest import gateway


def ticks(count):
    return "".join(f"tick {number} " for number in range(1, count + 1))


def text_of(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


@contextlib.contextmanager
def cutting_proxy(url, lifetime):
    """Breaks each connection after `lifetime` seconds."""

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def serve(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", int(url.rsplit(":", 1)[1]))
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(lifetime):
                await asyncio.gather(copy(reader, forth), copy(back, writer))
        writer.transport.abort()
        forth.transport.abort()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1"))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.call_soon_threadsafe(server.close)


def test_the_sdk_resumes_a_background_stream_after_each_few_events(client):
    options = {"model": "sdk1", "input": "slow 0.6 4", "background": True, "stream": True}
    stream, events = client.responses.create(**options), []
    while not events or events[-1].type != "response.completed":
        with stream:
            events += [event for _, event in zip(range(3), stream, strict=False)]
        id, after = events[0].response.id, events[-1].sequence_number
        stream = client.responses.retrieve(id, stream=True, starting_after=after)
    assert list(stream) == []
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert text_of(events) == ticks(4)
    with client.responses.stream(response_id=id, starting_after=5) as stream:
        assert stream.get_final_response().output_text == ticks(4)


@pytest.mark.parametrize(("pause", "count"), [(0.01, 150), (2.5, 2)])
@pytest.mark.parametrize("peer", ["sdk1", "sdk1-rest", "sdk03", "js"])
def test_an_answer_is_whole_through_a_proxy_that_cuts_streams(
    peer, pause, count, peer_urls, tmp_path
):
    with (
        cutting_proxy(peer_urls[peer], 1.2) as proxy,
        gateway(tmp_path, {"agents": [{"name": "a", "url": proxy}]}) as url,
    ):
        client = openai.OpenAI(base_url=url + "/v1", api_key="-", max_retries=0)
        events = client.responses.create(model="a", input=f"slow {pause} {count}", stream=True)
        assert text_of(events) == ticks(count)


@pytest.mark.parametrize("peer", ["sdk1", "sdk03", "js"])
def test_a_background_response_outlives_its_gateway(peer, peer_urls, tmp_path):
    config = {"agents": [{"name": "a", "url": peer_urls[peer]}]}
    with gateway(tmp_path, config) as url:
        client = openai.OpenAI(base_url=url + "/v1", api_key="-", max_retries=0)
        stream = client.responses.create(model="a", input="slow 0.2", background=True, stream=True)
        events = [event for _, event in zip(range(6), stream, strict=False)]
    with gateway(tmp_path, config) as url:
        client = client.with_options(base_url=url + "/v1")
        id = events[0].response.id
        events += client.responses.retrieve(id, stream=True, starting_after=5)
        assert (text_of(events), events[-1].type) == (ticks(10), "response.completed")
        assert (
            "slow 0.2"
            in client.responses.create(
                model="a", input="whoami", previous_response_id=id
            ).output_text
        )
