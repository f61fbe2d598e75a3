"""Long texts of many kinds. None was among those that the weights were fitted on."""

import json
import random
import uuid
from base64 import b64encode
from pathlib import Path

_random = random.Random(2026)
_PROSE = {
    "english": "The ferry left before dawn, and by the time the fog lifted nobody on board could "
    "say which of the islands they had passed. Marta kept the tickets in her glove.",
    "spanish": "Cuando amaneció, los pescadores ya habían recogido las redes y discutían junto al "
    "muelle sobre el precio del pulpo. ¿Quién iba a imaginar que aquella pequeña cofradía, "
    "olvidada durante décadas, acabaría exportando conservas a medio mundo? Mi abuela, "
    "desconfiada por naturaleza, guardaba los ahorros en una lata de membrillo.",
    "unaccented spanish": "oye necesito que me ayudes con el pedido porque llego roto y nadie "
    "contesta los mensajes, quiero devolverlo cuanto antes y recuperar el dinero gracias.",
    "german": "Nach stundenlangen Verhandlungen einigten sich die Nachbarn darauf, den morschen "
    "Apfelbaum stehen zu lassen und stattdessen den Geräteschuppen abzureißen.",
    "russian": "Поздней осенью старый смотритель маяка получил письмо от внучки и долго не "
    "решался его распечатать, разглядывая незнакомую марку.",
    "chinese": "清晨的薄雾笼罩着江南小镇，卖豆腐的老人挑着担子穿过青石板铺成的巷子。"
    "孩子们蹲在桥头喂鸭子，茶馆里飘出淡淡的桂花香，掌柜一边拨算盘一边抱怨今年雨水太多。",
    "traditional chinese": "颱風過後，漁港裡擠滿了修補漁網的婦女，"
    "廟口的攤販也陸續擺出蚵仔煎與鹹酥雞。",
    "japanese": "梅雨が明けると、祖母は縁側に座って梅干しを一粒ずつ並べた。蝉の声が響く庭では、"
    "弟がラジオ体操のカードを首から下げたまま、朝顔の鉢に水をやっている。",
    "korean": "장마가 끝나자 할머니는 마당에 고추를 널어 말리시며 이웃과 옛날 이야기를 나누셨다.",
}
_records = [
    {"id": _random.randrange(10**6), "sku": _random.randbytes(4).hex(), "tags": ["new", None]}
    for _ in range(150)
]
SAMPLES = {
    **{name: " ".join([text] * 40) for name, text in _PROSE.items()},
    "code": Path(random.__file__).read_text("utf-8"),
    "json": json.dumps(_records),
    "compact json": json.dumps(_records, separators=(",", ":")),
    "indented json": json.dumps(_records, indent=2),
    "escaped json": json.dumps([_PROSE["chinese"], _PROSE["spanish"]] * 10),
    "digits": "".join(_random.choices("0123456789", k=8_000)),
    "numbers": " ".join(f"{_random.uniform(-999, 999):.2f}" for _ in range(1_500)),
    "base64": b64encode(_random.randbytes(9_000)).decode(),
    "uuids": "\n".join(str(uuid.UUID(bytes=_random.randbytes(16))) for _ in range(200)),
    "emoji": "".join(_random.choices(["😀", "👩🏽‍🚀", "🇪🇸", "❤️", "🫠", "🦩", " "], k=2_000)),
    "rare han": "".join(chr(_random.randrange(0x4E00, 0x9FA5)) for _ in range(3_000)),
    "whitespace": "".join(_random.choices([" ", "  ", "\t", "\n", "\r\n"], k=5_000)),
    "one word": "the " * 3_000,
    "short lines": "a\n" * 3_000,
    "spaces": " " * 10_000,
    "one letter": "z" * 10_000,
}
