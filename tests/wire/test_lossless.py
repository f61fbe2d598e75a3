"""Events lose nothing: a recorded reply that is read and written again means all that it did."""

import json

import pytest

from cabida.core.events import reply_events
from cabida.wire.codecs import CODECS
from tests.support.replay import load_recordings
from tests.support.replay_answers import assemble
from tests.support.wire.samples import read, written

pytestmark = pytest.mark.recordings
CONTENT = {"messages": "content", "responses": "output"}


def answered(api, streams):
    found = [r for r in load_recordings() if (r.api, r.status, r.streams) == (api, 200, streams)]
    assert len(found) > 5
    return [r for r in found if not r.reply.get("error")]


def blocks(api, reply):
    """A provider lists some items anew in its last event, under another id or encryption."""
    kept = [block for block in reply[CONTENT[api]] if block.get("text") != ""]
    return [
        {key: bool(v) if key in ("id", "encrypted_content") else v for key, v in b.items()}
        for b in kept
    ]


@pytest.mark.parametrize("api", CONTENT)
def test_a_stream_keeps_its_blocks_through_events(api):
    for recording in answered(api, streams=True):
        again = written(api, read(api, recording.body.encode()), recording.request).decode()

        assert blocks(api, assemble(api, again)) == blocks(api, recording.reply), recording.name


@pytest.mark.parametrize("api", CONTENT)
def test_a_whole_reply_keeps_its_blocks_as_a_reply_and_as_a_stream(api):
    codec = CODECS[api]
    for recording in answered(api, streams=False):
        reply = codec.parse_reply(json.loads(recording.body))
        streamed = assemble(api, written(api, reply_events(reply), recording.request).decode())
        whole = codec.encode_reply(reply, 1, recording.request)

        expected = blocks(api, recording.reply)
        assert blocks(api, whole) == blocks(api, streamed) == expected, recording.name
        assert whole["usage"] == streamed["usage"] == recording.reply["usage"], recording.name
