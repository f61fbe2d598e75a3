"""Choose the wording that a model does best on short input, so that length is measured. No I/O.

A small model can fail on an instruction that has nothing to do with length. So three wordings are
first tried on prompts of 256 tokens, and the one with the fewest mistakes in 16 answers (4 prompts
at least) is kept. A tie goes to the one that got there first, and a model that makes no mistake in
the first wording is asked no other. The window is then measured on other facts.
"""

import math

from msgspec import Struct

from cabida.probe.real_search import USABLE_ACCURACY
from cabida.probe.tasks import Task

_ANSWERS = 16
_MIN_PROMPTS = 4


class WordingScore(Struct, frozen=True):
    task: str
    right: int
    questions: int


class WordingRace:
    """Call `next_prompt`, try that item in that wording, and `observe` its score, until None.

    Every wording meets the same items, and the one with the fewest mistakes goes next. So the
    first to finish cannot be beaten, and a model that makes no mistake pays for one wording.
    """

    def __init__(self, task: Task) -> None:
        self._scores: dict[Task, list[int]] = {worded: [] for worded in task.in_every_wording()}
        self._questions = task.questions
        self._prompts = max(_MIN_PROMPTS, math.ceil(_ANSWERS / task.questions))

    def _count_mistakes(self, task: Task) -> int:
        return sum(self._questions - score for score in self._scores[task])

    @property
    def best(self) -> Task:
        return min(
            self._scores, key=lambda task: (self._count_mistakes(task), -len(self._scores[task]))
        )

    @property
    def lost(self) -> bool:
        """No wording can reach the accuracy that a measurement needs."""
        return (
            1 - self._count_mistakes(self.best) / (self._prompts * self._questions)
            < USABLE_ACCURACY
        )

    def next_prompt(self) -> tuple[Task, int] | None:
        item = len(self._scores[self.best])
        return None if self.lost or item >= self._prompts else (self.best, item)

    def observe(self, task: Task, score: int) -> None:
        self._scores[task].append(score)

    @property
    def trials(self) -> list[WordingScore]:
        return [
            WordingScore(str(task), sum(scores), len(scores) * self._questions)
            for task, scores in self._scores.items()
            if scores
        ]
