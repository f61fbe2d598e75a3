"""Anthropic Messages as a `Codec`."""

from cabida.wire import parsers
from cabida.wire.codec import Codec
from cabida.wire.messages import edits, encoder, errors, reply, request, stream

MESSAGES = Codec(
    api="messages",
    path="/messages",
    count_path="/messages/count_tokens",
    beta_header="anthropic-beta",
    default_headers={"anthropic-version": "2023-06-01"},
    has_embeddings=False,
    parse=request.parse,
    encode=encoder.encode,
    encode_tool=encoder.encode_tool,
    translated_fields=request.TRANSLATED_FIELDS,
    offered_tools=parsers.offered_tools,
    needs_output_cap=True,
    end_user=request.read_end_user,
    is_stored=lambda body: "thread" in body,
    retarget=edits.retarget,
    fit_reasoning=edits.fit_reasoning,
    instruct=edits.instruct,
    continue_from=edits.continue_from,
    result_entries=edits.result_entries,
    rewrite_message=edits.rewrite_message,
    no_tool_choice={"type": "none"},
    calls_need_tools=True,
    id_prefix="msg_",
    parse_reply=reply.parse_reply,
    encode_reply=reply.encode_reply,
    error_body=errors.error_body,
    reader=stream.MessagesReader,
    writer=stream.MessagesWriter,
    keep_alive=stream.KEEP_ALIVE,
    last_frame=b'event: message_stop\ndata: {"type":"message_stop"}\n\n',
)
