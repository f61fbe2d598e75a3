"""OpenAI Responses as a `Codec`."""

from cabida.core.conversation import Api
from cabida.wire.chat import errors
from cabida.wire.responses import edits, encoder, reply, request, stream


class ResponsesCodec:
    api: Api = "responses"
    path = "/responses"
    id_prefix = "resp_"
    last_frame = b""

    parse = staticmethod(request.parse)
    encode = staticmethod(encoder.encode)
    retarget = staticmethod(edits.retarget)
    instruct = staticmethod(edits.instruct)
    follow_up = staticmethod(edits.follow_up)
    parse_reply = staticmethod(reply.parse_reply)
    encode_reply = staticmethod(reply.encode_reply)
    replace_text = staticmethod(reply.replace_text)
    reader = staticmethod(stream.Reader)
    writer = staticmethod(stream.Writer)
    error_body = staticmethod(errors.error_body)
