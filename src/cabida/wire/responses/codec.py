"""OpenAI Responses as a `Codec`."""

from cabida.wire.chat import errors
from cabida.wire.codec import Codec
from cabida.wire.responses import (
    edits,
    encoder,
    reply,
    request,
    stream_reader,
    stream_writer,
    tools,
)

RESPONSES = Codec(
    api="responses",
    path="/responses",
    list_key="input",
    text_block="input_text",
    count_path="/responses/input_tokens",
    count_fields={"object": "response.input_tokens"},
    parse=request.parse,
    encode=encoder.encode,
    encode_tool=encoder.encode_tool,
    translated_fields=request.TRANSLATED_FIELDS,
    offered_tools=tools.offered_tools,
    is_stored=lambda body: True,
    retarget=edits.retarget,
    instruct=edits.instruct,
    continue_from=edits.continue_from,
    assistant_entry=encoder.assistant_message,
    result_entries=edits.result_entries,
    rewrite_message=edits.rewrite_message,
    id_prefix="resp_",
    parse_reply=reply.parse_reply,
    encode_reply=reply.encode_reply,
    error_body=errors.error_body,
    repeats_tools=True,
    calls_need_reasoning=True,
    reader=stream_reader.ResponsesReader,
    writer=stream_writer.ResponsesWriter,
    overflow_is_event=True,
)
