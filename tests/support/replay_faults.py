"""The recordings that fail today, with why. Remove an entry when its cause is mended."""

from dataclasses import dataclass

PASSED = ("passed", "passed-checked")
TRANSLATED = ("translated", "translated-checked")


@dataclass(frozen=True, kw_only=True)
class KnownFault:
    cause: str
    differences: set[str]
    """Only these are excused, so the rest of a listed recording is still checked."""
    recordings: list[str]
    paths: tuple[str, ...] = PASSED + TRANSLATED
    """Passed through or translated, and `-checked` on a route with `check_tools`."""
    callers: tuple[str, ...] = ("chat", "messages", "responses", "embeddings")


def known_fault(recording, api, check_tools):
    path = ("passed" if api == recording.api else "translated") + (
        "-checked" if check_tools else ""
    )
    for fault in KNOWN_FAULTS:
        if recording.name in fault.recordings and path in fault.paths and api in fault.callers:
            return fault
    return None


KNOWN_FAULTS = [
    KnownFault(
        cause="A stream that ends in usage and [DONE] with no finish reason is taken as broken",
        differences={"error"},
        recordings=[
            "test_snowflake/test_snowflake_model_streaming#0",
            "test_snowflake/test_snowflake_thinking_streaming#0",
            "test_tools_streaming/test_tools_streaming_variant_a#0",
            "test_tools_streaming/test_tools_streaming_variant_b#0",
        ],
    ),
    KnownFault(
        cause="Cortex's blank function_call becomes a nameless call, "
        "and its blank finish reason null",
        differences={"calls", "stop"},
        paths=("translated",),
        recordings=[
            "test_snowflake/test_snowflake_model_simple#0",
            "test_snowflake/test_snowflake_tool_calling#0",
            "test_snowflake/test_snowflake_tool_calling#1",
        ],
    ),
    KnownFault(
        cause="Cortex's blank function_call becomes a nameless call, which check_tools refuses",
        differences={"error"},
        paths=("passed-checked", "translated-checked"),
        recordings=["test_snowflake/test_snowflake_tool_calling#0"],
    ),
    KnownFault(
        cause="DeepSeek's own Responses reasoning is left out of the request as another model's",
        differences={"request input"},
        paths=PASSED,
        recordings=[
            "test_deepseek_responses/test_deepseek_responses[function_tool]#1",
            "test_deepseek_responses/test_deepseek_responses[function_tool_stream]#1",
            "test_deepseek_responses/test_deepseek_responses[text_multi_turn]#1",
            "test_deepseek_responses/test_deepseek_responses_replay_own_reasoning_history#0",
            "test_deepseek_responses/test_deepseek_responses_replay_own_reasoning_history#1",
        ],
    ),
    KnownFault(
        cause="Mistral's num_cached_tokens is not read",
        differences={"cached_tokens", "ledger reported_cached"},
        recordings=[
            "test_multimodal_tool_returns/"
            "test_multimodal_tool_return_matrix[direct-binary-audio-mistral]#0",
            "test_multimodal_tool_returns/"
            "test_multimodal_tool_return_matrix[direct-url_force_download-document-mistral]#0",
            "test_multimodal_tool_returns/"
            "test_multimodal_tool_return_matrix[direct-url_force_download-document-mistral]#2",
            "test_multimodal_tool_returns/"
            "test_multimodal_tool_return_matrix[tool_return_content-binary-video-mistral]#0",
            "test_multimodal_tool_returns/"
            "test_multimodal_tool_return_matrix[tool_return_content-url-image-mistral]#0",
            "test_multimodal_tool_returns/"
            "test_multimodal_tool_return_matrix[tool_return_content-url-image-mistral]#1",
            "test_multimodal_tool_returns/test_multimodal_tool_return_matrix"
            "[tool_return_content-url_force_download-image-mistral]#0",
            "test_tool_choice_matrix/test_tool_choice_matrix[auto-mistral]#0",
            "test_tool_choice_matrix/test_tool_choice_matrix[auto-mistral]#1",
            "test_tool_choice_matrix/test_tool_choice_matrix[none_with_output-mistral]#0",
            "test_tool_choice_matrix/test_tool_choice_matrix[required-mistral]#0",
            "test_tool_choice_matrix/test_tool_choice_matrix[tools_plus_output-mistral]#0",
            "test_tool_choice_matrix/test_tool_choice_matrix[tools_plus_output-mistral]#1",
        ],
    ),
    KnownFault(
        cause="OpenRouter reports Gemini's cached tokens as read and written, and both are summed",
        differences={"input_tokens"},
        callers=("messages",),
        recordings=["test_cache/test_openrouter_cache_instructions_gemini_real_api#0"],
    ),
    KnownFault(
        cause="check_tools gives a call that has no arguments `{}`, so the body is not the same",
        differences={"body"},
        paths=("passed-checked",),
        recordings=["test_openrouter/test_openrouter_tool_optional_parameters#0"],
    ),
    KnownFault(
        cause="Voyage reports only total_tokens, which the ledger does not take",
        differences={"ledger reported_input"},
        recordings=[
            "test_embeddings/TestVoyageAI.test_query#0",
            "test_embeddings/TestVoyageAI.test_query_voyage_4#0",
            "test_embeddings/TestVoyageAI.test_query_with_truncate#0",
        ],
    ),
    KnownFault(
        cause="Mistral's lists of thinking parts pass unchanged, and OpenAI's SDK drops them",
        differences={"reasoning"},
        paths=PASSED,
        recordings=["test_mistral/test_mistral_model_thinking_part_iter#0"],
    ),
    KnownFault(
        cause="A moderation chunk follows the usage, and OpenAI's SDK keeps only the last chunk's",
        differences={"input_tokens", "output_tokens"},
        paths=PASSED,
        recordings=["test_openai/test_openai_moderation_stream#0"],
    ),
]
