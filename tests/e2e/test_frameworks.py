"""Agent frameworks through the gateway. tests/conftest.py turns their telemetry off."""

import agents
import pydantic_ai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.callers import SYSTEM, sdk_client, weather
from tests.support.replies import CITIES, FORECAST, results_in
from tests.support.requests import words


def assert_looped(hub, api, output):
    assert output == FORECAST
    _, second = hub.upstream.calls
    assert results_in(second) == {city: weather(city) for city in CITIES}
    assert [(each.api, each.status) for each in hub.gateway.records(2)] == [(api, "answered")] * 2


@pytest.mark.slow
async def test_pydantic_ai_runs_a_tool_loop(hub, api, spoken, stream):
    if api == "messages":
        provider = AnthropicProvider(base_url=hub.gateway.url, api_key="unused")
        model = AnthropicModel(spoken, provider=provider)
    else:
        provider = OpenAIProvider(base_url=f"{hub.gateway.url}/v1", api_key="unused")
        model = (OpenAIChatModel if api == "chat" else OpenAIResponsesModel)(
            spoken, provider=provider
        )

    async def drain(context, events):
        async for _ in events:
            pass

    async with pydantic_ai.Agent(model, instructions=SYSTEM, tools=[weather]) as agent:
        result = await agent.run("Weather?", event_stream_handler=drain if stream else None)

    assert_looped(hub, api, result.output)


def langchain_model(api, gateway, model, stream):
    options = {"model": model, "api_key": "unused", "streaming": stream}
    if api == "messages":
        return ChatAnthropic(base_url=gateway.url, **options)
    return ChatOpenAI(base_url=f"{gateway.url}/v1", use_responses_api=api == "responses", **options)


def test_langchain_runs_a_tool_loop(hub, api, spoken, stream):
    forecast = tool(weather)
    model = langchain_model(api, hub.gateway, spoken, stream).bind_tools([forecast])
    history = [HumanMessage("Weather?")]

    while (reply := model.invoke(history)).tool_calls:
        history += [reply, *map(forecast.invoke, reply.tool_calls)]

    assert_looped(hub, api, reply.text)


def test_langchain_raises_its_own_overflow_error(hub, api, stream):
    with pytest.raises(ContextOverflowError):
        langchain_model(api, hub.gateway, "chat", stream).invoke(words(10_000))

    assert hub.upstream.calls == []


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_the_agents_sdk_runs_a_tool_loop(hub, api, spoken, stream):
    kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    untraced = agents.RunConfig(tracing_disabled=True)
    async with sdk_client(api, f"{hub.gateway.url}/v1", asynchronous=True) as client:
        tools = [agents.function_tool(weather)]
        agent = agents.Agent(
            "forecaster", instructions=SYSTEM, model=kind(spoken, client), tools=tools
        )

        if stream:
            result = agents.Runner.run_streamed(agent, "Weather?", run_config=untraced)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, "Weather?", run_config=untraced)

    assert_looped(hub, api, result.final_output)
