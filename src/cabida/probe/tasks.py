"""The probe's prompts: invented, reproducible from a seed, and graded by code."""

import itertools
import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

from msgspec import Struct

TaskFamily: TypeAlias = Literal["lookup", "multi-step"]
Language: TypeAlias = Literal["en", "es"]
Wording: TypeAlias = Literal["terse", "plain", "sentence"]
"""The cheapest to answer comes first, and wins a tie."""

HOPS = 2
_GOLDEN = 0.6180339887
_DOCUMENT_CHARACTERS_PER_RECORD = 600
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_THINKING = re.compile(r"<think>.*?(</think>|\Z)", re.S)


@dataclass(frozen=True)
class Prompt:
    text: str
    answers: tuple[str, ...]

    def grade(self, reply: str) -> tuple[bool, ...]:
        """Grade each answer. It is right if the reply holds its code, in any form of words."""
        said = set(re.findall(r"\d+", _THINKING.sub("", reply)))
        return tuple(answer in said for answer in self.answers)


PromptWriter: TypeAlias = Callable[[int], Prompt]
"""Writes one prompt with so many characters of filler."""


@dataclass(frozen=True)
class _Phrases:
    opening: str
    record: str
    link: str
    following: str
    question: str
    closings: dict[Wording, tuple[str, ...]]
    prose: str


_PHRASES: dict[Language, _Phrases] = {
    "en": _Phrases(
        opening="File {}. Read these notes, then answer from them.",
        record="The code for {} is {}.",
        link="{} has the same code as {}.",
        following="Follow the notes from name to name until you reach a number.",
        question="What is the code for {}?",
        closings={
            "terse": ("Reply with only the number for each question.",),
            "plain": (),
            "sentence": ('Answer in full, as in "The code for ... is ...".',),
        },
        prose="The road runs past a farm and over low hills to an old town by the sea.",
    ),
    "es": _Phrases(
        opening="Archivo {}. Lee estas notas y responde según lo que dicen.",
        record="El código de {} es {}.",
        link="{} tiene el mismo código que {}.",
        following="Sigue las notas de nombre en nombre hasta llegar a un número.",
        question="¿Cuál es el código de {}?",
        closings={
            "terse": ("Responde solo con el número de cada pregunta.",),
            "plain": (),
            "sentence": ('Responde con una frase, como "El código de ... es ...".',),
        },
        prose="El camino pasa junto a una granja y baja por el monte hasta un pueblo con mar.",
    ),
}


class Variant(Struct, frozen=True):
    """The part of a task that the probe may change to suit a model."""

    family: TaskFamily
    questions: int
    distractors: bool
    wording: Wording


@dataclass(frozen=True, kw_only=True)
class Task:
    family: TaskFamily = "lookup"
    language: Language = "en"
    questions: int = 4
    documents: str = ""
    """The user's own text, as filler between the records."""
    # A journal is named by the repr of the task that was asked for, so these stay out of it.
    distractors: bool = field(default=True, repr=False)
    """Whether the filler holds records like those that are asked about."""
    wording: Wording = field(default="terse", repr=False)

    def __str__(self) -> str:
        questions = f"{self.questions} question{'s' * (self.questions > 1)} a prompt"
        filler = ["own filler"] * bool(self.documents) + ["no distractors"] * (not self.distractors)
        return ", ".join(
            [self.family, self.language, questions, *filler, f"{self.wording} wording"]
        )

    @property
    def variant(self) -> Variant:
        return Variant(self.family, self.questions, self.distractors, self.wording)

    def in_every_wording(self) -> list["Task"]:
        return [replace(self, wording=wording) for wording in get_args(Wording)]

    def ever_easier(self) -> list["Task"]:
        """This task, then each step down from it."""
        single = replace(self, questions=1)
        lookup = replace(single, family="lookup")
        return list(dict.fromkeys([self, single, lookup, replace(lookup, distractors=False)]))

    def writer(self, seed: int, item: int, call: int) -> PromptWriter:
        """Build one item's writer. Its facts and their depths are the same at any length."""
        phrases = _PHRASES[self.language]

        def write(characters: int) -> Prompt:
            facts = random.Random(f"{seed} item {item}")
            rng = random.Random(f"{seed} call {call}")
            names: set[str] = set()
            codes = [str(number) for number in facts.sample(range(10_000, 100_000), self.questions)]
            chains = [self._write_chain(facts, names, code) for code in codes]
            # The random first words keep a provider from reading the prompt from its cache.
            opening = phrases.opening.format(f"{rng.getrandbits(32):08x}")
            lines = _take_lines(self._write_filler(rng, names, set(codes)), characters)
            if not self.documents:
                rng.shuffle(lines)
            for number, (_, sentences) in enumerate(chains):
                for hop, sentence in enumerate(sentences):
                    # Steps of the golden ratio cover every depth evenly, even in few prompts.
                    depth = (item * self.questions + number + 1) * _GOLDEN + hop / len(sentences)
                    lines.insert(int(depth % 1 * (len(lines) + 1)), sentence)
            asked = [phrases.following] * (self.family == "multi-step")
            asked += [phrases.question.format(name) for name, _ in chains]
            asked += phrases.closings[self.wording]
            return Prompt("\n".join([opening, "", *lines, "", *asked]), (*codes,))

        return write

    def _write_chain(self, rng: random.Random, taken: set[str], code: str) -> tuple[str, list[str]]:
        """Invent a name, and write the sentences that lead from it to its code."""
        phrases = _PHRASES[self.language]
        names = [_invent_name(rng, taken) for _ in range(1 + HOPS * (self.family == "multi-step"))]
        links = [phrases.link.format(*pair) for pair in itertools.pairwise(names)]
        return names[0], [*links, phrases.record.format(names[-1], code)]

    def _write_filler(
        self, rng: random.Random, names: set[str], answers: set[str]
    ) -> Iterator[str]:
        passages = self._cut_passages(rng.randrange(len(self.documents) or 1))
        if not self.distractors:
            yield from (
                passages if self.documents else itertools.repeat(_PHRASES[self.language].prose)
            )
        while True:
            code = str(rng.randrange(10_000, 100_000))
            for sentence in () if code in answers else self._write_chain(rng, names, code)[1]:
                yield sentence
                if self.documents:
                    yield next(passages)

    def _cut_passages(self, at: int) -> Iterator[str]:
        while True:
            end = self.documents.find(" ", at + _DOCUMENT_CHARACTERS_PER_RECORD)
            end = end if 0 < end - at < 2 * _DOCUMENT_CHARACTERS_PER_RECORD else -1
            end = max(end, at + _DOCUMENT_CHARACTERS_PER_RECORD)
            yield self.documents[at:end].strip()
            at = end if end < len(self.documents) else 0


def _invent_name(rng: random.Random, taken: set[str]) -> str:
    while (name := "".join(rng.choices(_SYLLABLES, k=4)).title()) in taken:
        pass
    taken.add(name)
    return name


def _take_lines(lines: Iterable[str], characters: int) -> list[str]:
    taken: list[str] = []
    for line in lines:
        if len(line) > characters:
            # A record goes in whole or not at all, but a passage may be cut short.
            return [*taken, line[:characters]] if len(line) > 100 else taken
        taken.append(line)
        characters -= len(line) + 1
    return taken


_PLAIN_SENTENCE = (
    "the road runs past a farm and over low hills to an old town by the sea where "
    "boats come in with fish each day as people walk home in warm rain.\n"
)
_REPEAT = (
    "Repeat the start code, the middle code and the end code. Reply with only the three codes."
)


def codes_writer(seed: int, call: int) -> PromptWriter:
    """Plain words with a code at the start, the middle and the end, to show what was read.

    The words are always the same, so that a longer prompt never has fewer tokens.
    """
    codes = random.Random(f"{seed} call {call}").sample(range(10_000, 100_000), 3)

    def write(characters: int) -> Prompt:
        repeated = _PLAIN_SENTENCE * (characters // len(_PLAIN_SENTENCE) + 1)
        words = repeated[:characters].rpartition(" ")[0]
        half = words.find(" ", len(words) // 2) + 1
        # The request stands at both ends, so that it survives a cut at either.
        text = (
            f"{codes[0]} is the start code. {_REPEAT}\n{words[:half]}\n"
            f"{codes[1]} is the middle code.\n{words[half:]}\n{_REPEAT} The end code is {codes[2]}."
        )
        return Prompt(text, tuple(map(str, codes)))

    return write
