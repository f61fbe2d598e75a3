"""Tell from reported usage that an upstream read only part of a prompt.

How far a report must fall below our count depends on how that was made:

- By the engine: 64 tokens, and 4 for each message.
- Exactly, for embeddings: 3 tokens for each input.
- Exactly by a template, or on Ollama or LM Studio: 15% and 64 tokens. An estimate is first lowered
  by 30%.
- Otherwise: 15% and 64 tokens below the least that an honest server could count. That does not
  apply where the request asks the provider to trim it, nor to a report under 256, which is no
  server's window.
"""

from cabida.core.conversation import Text
from cabida.core.count import Count
from cabida.core.failure import Failure
from cabida.counting.drift import falls_short
from cabida.counting.estimate_error import MAX_OVERSHOOT
from cabida.fleet.candidate import Candidate
from cabida.wire.charges import asks_for_trimming

TOKENS_PER_INPUT = 3
"""An engine may or may not report the markers that it puts around each text to embed."""
TOKENS_PER_MESSAGE = 4
MIN_TOKENS_PER_WORD = 0.7
"""A few vocabularies have tokens of several words. In all the others it is at least 1."""
MAX_SAMPLE_CHARACTERS = 2**20
MIN_WINDOW = 256
"""No server cuts a chat this short. A smaller report is a placeholder, or leaves out a cache."""


def find_truncation(candidate: Candidate, reported: int) -> Failure | None:
    count = candidate.basis
    if count is None or reported >= count.total or not _is_cut(candidate, count, reported):
        return None
    counted = (candidate.verdict.input_tokens or 0) - count.components["images"]
    message = f"the upstream silently truncated the prompt: it read {reported} of {counted} tokens"
    return Failure(kind="overflow", code="truncated", message=message)


def _is_cut(candidate: Candidate, count: Count, reported: int) -> bool:
    request = candidate.request
    if request.inputs and count.exact:
        return count.total - reported > TOKENS_PER_INPUT * len(request.inputs)
    if count.exact and count.method == "engine":
        return count.total - reported > 64 + TOKENS_PER_MESSAGE * len(count.messages)
    # An image's allowance is a guess, and so no evidence.
    counted = count.total - count.components["images"]
    if count.exact or candidate.deployment.engine.truncates:
        # An estimate can be well above the truth, so only its lower end is evidence.
        return falls_short(counted * 7 // 10 if count.method == "estimate" else counted, reported)
    if reported < MIN_WINDOW and not request.inputs:
        return False
    if not falls_short(counted, reported) or asks_for_trimming(request.body):
        return False
    return falls_short(_least_honest_count(candidate, count), reported)


def _least_honest_count(candidate: Candidate, count: Count) -> int:
    """Count only the text that any server must show its model, by the thriftiest vocabulary."""
    request = candidate.request
    texts = [given for given in request.inputs if isinstance(given, str)]
    tokens = count.total if request.inputs else 0
    # A provider may replace what comes before one of its own blocks, such as a compaction.
    messages = () if request.conversation.pins else request.conversation.messages
    for message, size in zip(messages, count.messages, strict=False):
        own = [part.text for part in message.content if isinstance(part, Text)]
        texts += own
        tokens += size if len(own) == len(message.content) else 0
    text = " ".join(texts)
    sample = text[:MAX_SAMPLE_CHARACTERS]
    words = len(sample.split()) * len(text) / max(1, len(sample))
    # A vocabulary may take a whole ruled line or indent as one token, so only letters are sure.
    letters = sum(map(str.isalnum, sample)) / max(1, len(sample))
    overshoot = MAX_OVERSHOOT if count.method == "estimate" else 2
    return int(max(tokens * letters / overshoot, min(tokens, words * MIN_TOKENS_PER_WORD)))
