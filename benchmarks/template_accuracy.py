"""Compare local counts with each engine's own, over a folder of public chat templates.

    python -m benchmarks.template_accuracy [FOLDER] [--live]

The folder holds `jinja/*.jinja`, `requests.jsonl` and the engines' answers in `expected.jsonl`.
With `--live`, our own further requests go to a real llama-server and a real transformers instead.
The exit status is 1 if any count is falsely exact, under its bound, or wrongly refused.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAULTS = ("falsely exact", "under the bound", "wrongly refused")
COLUMNS = ("requests", "equal", "called exact", *FAULTS)


def from_transformers(files: list[Path | None], bodies: dict[str, dict]) -> list[dict]:
    from benchmarks import peers

    rows = [
        {"engine": "transformers", "file": file and str(file), "request": name, "body": body}
        for file in files
        for name, body in bodies.items()
    ]
    command = [peers.python("transformers"), "-P", __file__, "--as-transformers"]
    asked = json.dumps(rows).encode()
    counts = json.loads(subprocess.check_output(command, input=asked, env=peers.environment()))
    return [row | count for row, count in zip(rows, counts, strict=True)]


def as_transformers(rows: list[dict]) -> Iterator[dict]:
    """Runs in the peer's environment, after the little that any server must do to a request."""
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(MODEL)
    for row in rows:
        body = row["body"]
        source = Path(row["file"]).read_text("utf-8") if row["file"] else tokenizer.chat_template
        options = {"add_generation_prompt": True} | body | body.get("chat_template_kwargs", {})
        try:
            for message in options["messages"]:
                content = message["content"] or ""
                if isinstance(content, list):
                    content = "\n".join(part["text"] for part in content)
                message["content"] = content
                named = "'developer'" in source.replace('"', "'")
                if message["role"] == "developer" and not named:
                    message["role"] = "system"
                for call in message.get("tool_calls") or ():
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            ids = tokenizer.apply_chat_template(
                options.pop("messages"), chat_template=source, return_dict=False, **options
            )
        except Exception:
            yield {}
        else:
            yield {"tokens": len(ids)}


def live(folder: Path) -> Iterator[dict]:
    from tests.support.counting.further_requests import REQUESTS
    from tests.support.counting.template_counts import from_llama_server, template_flags
    from tests.support.models.model_server import served

    files = [None, *sorted(folder.glob("jinja/*.jinja"))]
    for file in files:
        with served("chat", *template_flags(file)) as url:
            yield from from_llama_server(url, file, REQUESTS)
    yield from from_transformers(files, REQUESTS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="or $CABIDA_RECORDINGS/templates")
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--as-transformers", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_transformers:
        print(json.dumps(list(as_transformers(json.load(sys.stdin)))))
        return 0
    # Not at the top, since the peer's environment has neither cabida nor its tools.
    from tests.support import recordings
    from tests.support.counting.template_counts import recorded, score

    folder = options.folder or recordings.folder("templates")
    if not (options.live or (folder / "expected.jsonl").is_file()):
        parser.error(f"{folder} holds no expected.jsonl; name the recordings, or use --live")
    tallies = score(live(folder) if options.live else recorded(folder))
    print(f"{'':13}" + "".join(f"{column:>17}" for column in COLUMNS))
    for engine, tally in tallies.items():
        print(f"{engine:13}" + "".join(f"{tally[column]:>17,}" for column in COLUMNS))
    return int(any(tally[fault] for tally in tallies.values() for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
