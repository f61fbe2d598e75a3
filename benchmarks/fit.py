"""Replay recorded conversations that outgrow their window, under `fit` and the alternatives.

    python -m benchmarks.fit [--only fit langchain litellm] [--later] [--llama-cpp]

`fit` goes through the gateway to a scripted model, and is judged on what it was sent.
The exit status is 1 if `fit` misses a target on the first 60 turns.

The window is 16,384, the reserve 2,048 and the margin 256, counted with Qwen3's vocabulary and
template. These measures are over the turns that overflow:

- Served: What was sent is within the limit, calls and results are paired, and the first and latest
  user messages are there word for word.
- Cache hits: Tokens in the common prefix with the previous turn's prompt, over all tokens sent.
- Retained: Of the identifiers in the call that the model really made next, and that stand in the
  whole history, the share that still stand in what was sent. Each counts once a turn. An identifier
  is three or more word characters, dots, slashes and hyphens, with a digit, `_`, `.`, `/` or a
  camel-case step.
- The user's words: Of the distinct user messages of up to 600 characters in the whole history, the
  share that stand word for word in what was sent.
- Edited files: Of the paths that calls created or edited, the share that stand in what was sent.
- Forged: The share of prompts with an assistant message that is not exactly one of the history's.
- Invented: The share of prompts with a path or a camel-case name that is no whole word of the
  history.
- With recall: Retained, or else brought back by one recall of 6,000 characters. It asks for the
  file, or else the tool, of the latest call that had the identifier.

The two libraries are called directly, with the limit less the tools. LangChain is given the exact
count. LiteLLM counts by its own vocabulary, and is not run on the later turns, where it is slow.
"""

import argparse
import json
import subprocess
import sys

from benchmarks import peers
from tests.support import recordings
from tests.support.fitting.long_conversations import (
    FIRST_TURNS,
    LIMIT,
    ROUTES,
    recorded_on_llama_cpp,
    recorded_turns,
    sent_upstream,
)
from tests.support.fitting.measures import engine_cache_hits, judge, score
from tests.support.models import hollow_model
from tools.environment import ROOT

WAYS = (*ROUTES, "langchain", "litellm")
TARGET_HITS, TARGET_RETAINED = 0.88, 0.96
TARGET_KEPT, TARGET_REACHABLE = 0.99, 0.95


def trimmed_by(peer, turns):
    vocabulary = hollow_model.vocabulary_folder()
    command = [peers.python(peer), "-m", "benchmarks.fit_peers", peer, vocabulary, str(LIMIT)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=peers.environment(), **pipes) as process:
        for turn in turns:
            print(json.dumps(turn.body(peer)), file=process.stdin, flush=True)
            yield turn.body(peer) | {"messages": json.loads(process.stdout.readline())}


def show(name, found):
    print(
        f"{name}: served {found.served} of {found.overflowing} (within the limit "
        f"{found.within_limit}, calls paired {found.paired}, task kept {found.keeps_task}); "
        f"cache hits {found.cache_hits:.1%}; retained {found.retained:.1%}; "
        f"changed {found.changed} of {found.fitting} that fit\n"
        f"  the user's words {found.users_words:.1%}; edited files {found.edited_files:.1%}; "
        f"forged {found.forged:.1%}; invented {found.invented:.1%}; one recall brings back "
        f"{found.recalled} of {found.cut} identifiers that were cut, for {found.reachable:.1%}",
        flush=True,
    )


def show_engine(route, judged, records):
    answered = sum(each.status == "answered" for each in records)
    equal = sum(each.reported_input == each.input_tokens for each in records)
    print(
        f"{route} on llama.cpp: answered {answered} of {len(records)}; reported our size on "
        f"{equal}; cache hits {engine_cache_hits(judged, records):.1%} by its own figures",
        flush=True,
    )


def meets_targets(found):
    whole = found.served == found.overflowing and not found.changed
    honest = not (found.forged or found.invented)
    keeps = min(found.users_words, found.edited_files) >= TARGET_KEPT
    whole = whole and honest and keeps and found.reachable >= TARGET_REACHABLE
    return whole and found.cache_hits >= TARGET_HITS and found.retained >= TARGET_RETAINED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--later", action="store_true", help="also the turns after the first 60")
    parser.add_argument("--llama-cpp", action="store_true", help="also the engine's own figures")
    options = parser.parse_args()
    folder = recordings.folder("conversations")
    if not folder.is_dir():
        sys.exit("The conversations are absent. Set CABIDA_RECORDINGS to the folder above them.")
    turns, missed = recorded_turns(folder, None if options.later else FIRST_TURNS), False
    for way in options.only:
        judged = judge(
            turns, sent_upstream(turns, way) if way in ROUTES else trimmed_by(way, turns)
        )
        first = [each for each in judged if each.number <= FIRST_TURNS]
        show(way, score(first))
        missed |= way == "fit" and not meets_targets(score(first))
        if options.later:
            show(f"{way}, later", score([each for each in judged if each.number > FIRST_TURNS]))
        if options.llama_cpp and way in ROUTES:
            show_engine(way, first, recorded_on_llama_cpp(recorded_turns(folder, FIRST_TURNS), way))
    sys.exit(missed)


if __name__ == "__main__":
    main()
