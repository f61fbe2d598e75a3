"""An upstream with a prompt cache."""

from itertools import takewhile

from tests.support.upstream import completion


def caching():
    """An upstream that reports a token for each word, and those it has just seen as cached."""
    seen_before = []

    def answer(seen):
        prompt = " ".join(each["content"] for each in seen.body["messages"]).split()
        reply = completion(prompt_tokens=len(prompt) + 200)
        cached = sum(takewhile(bool, map(str.__eq__, prompt, seen_before)))
        reply["usage"]["prompt_tokens_details"] = {"cached_tokens": cached}
        seen_before[:] = prompt
        return reply

    return answer
