"""Seeded requests of prose in many scripts, programs, and text that tokenizers find awkward."""

import inspect
import json
import random
import sysconfig
import unicodedata
from pathlib import Path

from tests.support.counting.further_requests import calling, chat, result, turn, with_tools

PROSE = inspect.cleandoc("""
    The ferry doesn't leave until 7:45, so we'll wait. I'M SURE IT'S McAllister's turn; they've paid $1,250.00.
    El niño preguntó: «¿Cuánto cuesta el billete a Cádiz?» Nadie lo sabía, ¡ni siquiera el revisor!
    L'hôtel près de la gare était complet\u00a0; où dormirons-nous aujourd’hui\u202f?
    Die Straßenbahn fährt über die Brücke, obwohl die Hochwasserschutzverordnung es verbietet.
    Zażółć to nie wszystko: pociąg do Łodzi odjeżdża o wpół do ósmej.
    İstanbul'da yağmur yağıyor, çocuklar ıslanmadan eve döndüler.
    Chiếc thuyền nhỏ rời bến lúc sáng sớm, chở đầy những giỏ trái cây.
    Ọjà náà ṣí ní àárọ̀, àwọn ọmọdé sì ń ṣeré lẹ́bàá odò.
    Поезд из Санкт-Петербурга опоздал на 20 минут, и МосГорТранс извинился.
    Ґанок старої хати вкрило листя, а їжак сховався під ним.
    Το πλοίο για τη Νάξο φεύγει στις οκτώ, αν δεν έχει ΑΈΡΑ.
    Գնացքը Երևանից մեկնում է առավոտյան ժամը իննին։
    მატარებელი თბილისიდან დილის ცხრა საათზე გადის.
    הרכבת לחיפה יוצאת בשמונה. שָׁלוֹם לְכָל הַנּוֹסְעִים!
    يغادر القطار المحطة في الساعة ٨:٣٠، فَلَا تَتَأَخَّرْ عَنِ المَوْعِدِ.
    کتاب‌ها را روی میز گذاشتم و ساعت ۱۲ به خانه برمی‌گردم.
    بارش کے بعد بازار میں بہت بھیڑ تھی۔
    रेलगाड़ी सुबह आठ बजे दिल्ली से चलती है और शाम को पहुँचती है। किराया ५४० रुपये है।
    সকালে নদীর ধারে হাঁটতে আমার খুব ভালো লাগে।
    ਅੱਜ ਮੌਸਮ ਬਹੁਤ ਸੋਹਣਾ ਹੈ ਅਤੇ ਬੱਚੇ ਬਾਹਰ ਖੇਡ ਰਹੇ ਹਨ।
    આજે બજારમાં તાજાં શાકભાજી મળ્યાં.
    சென்னையிலிருந்து மதுரைக்குச் செல்லும் தொடர்வண்டி காலை எட்டு மணிக்குப் புறப்படுகிறது.
    ఈ రోజు వర్షం పడుతోంది, పిల్లలు ఇంట్లోనే ఆడుకుంటున్నారు.
    ಇಂದು ಬೆಳಿಗ್ಗೆ ಬೆಂಗಳೂರಿನಲ್ಲಿ ಮಳೆ ಬಂತು.
    ഇന്ന് രാവിലെ കൊച്ചിയിൽ നല്ല മഴയായിരുന്നു.
    අද උදේ දුම්රිය ප්‍රමාද විය.
    รถไฟไปเชียงใหม่ออกเวลาแปดโมงเช้า ผู้โดยสารควรมาถึงก่อน ๓๐ นาที
    ມື້ນີ້ອາກາດດີຫຼາຍ ພວກເຮົາຈະໄປຕະຫຼາດ
    ថ្ងៃនេះមេឃស្រឡះ យើងទៅផ្សារជាមួយគ្នា។
    ဒီနေ့ မိုးရွာလို့ ကျောင်းပိတ်တယ်။
    དེ་རིང་གནམ་གཤིས་ཡག་པོ་འདུག
    ባቡሩ ጠዋት ሁለት ሰዓት ላይ ይነሳል።
    开往上海的列车将于8点30分出发，请旅客（含儿童）提前到App里取票。
    颱風過後，港口的漁船又陸續出海了；𠮷先生說：「平安就好！」
    明日の朝、東京駅で待ち合わせましょう。　チケットはＡ１２番、ｶﾀｶﾅで書いてね〜
    부산으로 가는 기차는 오전 9시에 출발합니다. 늦지 마세요ㅋㅋㅋㅋ
    Done ✅ 👩🏽‍🔬 🇪🇸 ❤️ → ∑ x² ≤ ½ · π, 20 °C ± 3 ~5 km ™ 𝒳 ─── │ ▁▂▃
""").splitlines()  # noqa: E501
AWKWARD = (
    *(" ", "  ", "   ", " " * 9, " " * 37, "\n", "\n\n", "\n" * 35, "\r\n", "\t", "\t\t\t", " \n "),
    *("\xa0", "\u3000", "\u2003", "\u2028", "\x85", "\x0b", "\x0c", "\u200b", "\ufeff", "\u0301"),
    *(
        "'s",
        "'S",
        "'ll",
        "'RE",
        "'",
        "’",
        '"',
        "/",
        "//",
        "~",
        "~/",
        "`",
        "```",
        "^",
        "|",
        "$",
        "\\",
    ),
    *(
        "...",
        "-" * 23,
        "=" * 41,
        "*" * 7,
        "!!!!!",
        "hahahaha",
        "aaaaaaa",
        "WWWWW",
        "_",
        "__",
        "(",
        ")",
    ),
    *(
        "1",
        "12",
        "1000000",
        "3.14159",
        "0x7FFF",
        "٣٤٥٦",
        "²",
        "Ⅷ",
        "camelCase",
        "HTTPServer",
        "éÉé",
    ),
    *("<s>", "</s>", "<unk>", "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|end|>", "<think>"),
    *(
        "[INST]",
        "<end_of_turn>",
        "<eos>",
        "<table>",
        "</div>",
        "<0x0A>",
        "<｜User｜>",
        "<",
        "▁",
        "▁▁",
    ),
)
_MODULES = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))


def prose(chance: random.Random) -> str:
    text = chance.choice([" ", "\n", "\n\n", ""]).join(chance.sample(PROSE, chance.randint(1, 4)))
    return chance.choice([text, text, text.upper(), unicodedata.normalize("NFD", text)])


def program(chance: random.Random) -> str:
    """A stretch of Python's own library."""
    source = chance.choice(_MODULES).read_text("utf-8")
    start = chance.randrange(max(1, len(source) - 1500))
    text = source[start : start + chance.randint(200, 1500)]
    return chance.choice([text, text, text.replace("    ", "\t"), text.replace("\n", "\r\n")])


def data(chance: random.Random) -> str:
    rows = [
        {"id": chance.randbytes(8).hex(), "n": chance.uniform(0, 1e6), "s": chance.choice(PROSE)}
        for _ in range(chance.randint(1, 3))
    ]
    return json.dumps(rows, indent=chance.choice([None, 2]), ensure_ascii=chance.random() < 0.3)


def awkward(chance: random.Random) -> str:
    def scrap() -> str:
        line = chance.choice(PROSE)
        start = chance.randrange(len(line))
        return line[start : start + chance.randint(1, 8)]

    return "".join(chance.choice(AWKWARD) if chance.random() < 0.6 else scrap() for _ in range(40))


def text(chance: random.Random) -> str:
    return chance.choice([prose, prose, program, data, awkward])(chance)


def requests(seed: int, number: int) -> dict[str, dict]:
    chance = random.Random(seed)

    def request() -> dict:
        first, second, third = (text(chance) for _ in range(3))
        ask, call = turn("user", first), calling(json.dumps({"term": second[:80]}))
        return chance.choice(
            [
                chat(ask),
                chat(turn("system", second), ask),
                chat(ask, turn("assistant", second), turn("user", third)),
                with_tools(ask, call, result(third)),
            ]
        )

    return {f"varied-{seed}-{index}": request() for index in range(number)}
