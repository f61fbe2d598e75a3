"""Write a user's content in any protocol."""

from collections.abc import Sequence

from cabida.core.conversation import Conversation, Json, Message, Part, Text, joined_text
from cabida.wire.codec import Codec


def encode_content(codec: Codec, pieces: Sequence[Part | Json]) -> str | list[Json]:
    """Write a user's content. A piece that is already a block stays as it is."""
    texts = [piece for piece in pieces if isinstance(piece, Text)]
    if len(texts) == len(pieces):
        return joined_text(texts)
    return [_encode_block(codec, piece) for piece in pieces if piece != Text("")]


def _encode_block(codec: Codec, piece: Part | Json) -> Json:
    if isinstance(piece, dict):
        return piece
    if isinstance(piece, Text):
        return {"type": codec.text_block, "text": piece.text}
    body, _ = codec.encode(Conversation(messages=(Message("user", (piece,)),)))
    block: Json = body[codec.list_key][0]["content"][0]
    return block
