"""OpenAI Chat Completions as a `Codec`."""

from cabida.wire import parsers
from cabida.wire.chat import (
    assembly,
    edits,
    encoder,
    errors,
    reply,
    request,
    stream_reader,
    stream_writer,
)
from cabida.wire.codec import Codec

CHAT = Codec(
    api="chat",
    path="/chat/completions",
    parse=request.parse,
    encode=encoder.encode,
    encode_tool=encoder.encode_tool,
    translated_fields=request.TRANSLATED_FIELDS,
    offered_tools=parsers.offered_tools,
    ids_carry_signatures=False,
    retarget=edits.retarget,
    instruct=edits.instruct,
    move_system_first=edits.move_system_first,
    result_entries=edits.result_entries,
    rewrite_message=edits.rewrite_message,
    id_prefix="chatcmpl-",
    parse_reply=reply.parse_reply,
    encode_reply=reply.encode_reply,
    error_body=errors.error_body,
    may_omit_stop_reason=True,
    reader=stream_reader.ChatReader,
    writer=stream_writer.ChatWriter,
    renames_streams=True,
    assemble=assembly.assemble,
    last_frame=stream_writer.DONE,
)
