"""Anthropic Messages as a `Codec`."""

from cabida.core.conversation import Api
from cabida.wire import body_edits
from cabida.wire.messages import edits, encoder, errors, reply, request, stream


class MessagesCodec:
    api: Api = "messages"
    path = "/messages"
    id_prefix = "msg_"
    last_frame = b'event: message_stop\ndata: {"type":"message_stop"}\n\n'

    parse = staticmethod(request.parse)
    encode = staticmethod(encoder.encode)
    retarget = staticmethod(edits.retarget)
    instruct = staticmethod(edits.instruct)
    follow_up = staticmethod(body_edits.follow_up_messages)
    parse_reply = staticmethod(reply.parse_reply)
    encode_reply = staticmethod(reply.encode_reply)
    replace_text = staticmethod(reply.replace_text)
    reader = staticmethod(stream.Reader)
    writer = staticmethod(stream.Writer)
    error_body = staticmethod(errors.error_body)
