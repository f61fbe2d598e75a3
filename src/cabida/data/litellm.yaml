# What each of LiteLLM's providers is in cabida, for `cabida init --from-litellm`.
# `key` and `address` are what LiteLLM 1.115 uses where a model states none, if the engine's differ.
# With no `engine`, it is any Chat Completions server.
openai: {engine: openai, key: OPENAI_API_KEY, is_protocol: true}
custom_openai: {key: OPENAI_API_KEY}
openai_like: {}
litellm_proxy: {key: LITELLM_PROXY_API_KEY, address: "${LITELLM_PROXY_API_BASE}"}
azure: {engine: azure, key: AZURE_API_KEY, address: "${AZURE_API_BASE}"}
azure_ai: {engine: azure, for_claude: foundry, key: AZURE_AI_API_KEY, address: "${AZURE_AI_API_BASE}"}
anthropic: {engine: anthropic, adds_v1: true}
bedrock: {engine: bedrock, own_address_only: true, remark: "Bedrock's Messages or Chat endpoint is called, and not Converse. Check this model's name there"}
vertex_ai: {engine: vertex, own_address_only: true}
vertex_ai_beta: {engine: vertex, own_address_only: true}
gemini: {engine: gemini, own_address_only: true}
deepseek: {engine: deepseek}
groq: {engine: groq}
mistral: {engine: mistral}
openrouter: {engine: openrouter}
together_ai: {engine: together}
xai: {engine: xai}
ollama: {engine: ollama}
ollama_chat: {engine: ollama}
hosted_vllm: {engine: vllm, address: "${HOSTED_VLLM_API_BASE}"}
vllm: {engine: vllm}
lm_studio: {engine: lmstudio}
llamafile: {address: "http://127.0.0.1:8080/v1"}
cerebras: {key: CEREBRAS_API_KEY, address: "https://api.cerebras.ai/v1"}
deepinfra: {key: DEEPINFRA_API_KEY, address: "https://api.deepinfra.com/v1/openai"}
fireworks_ai: {key: FIREWORKS_AI_API_KEY, address: "https://api.fireworks.ai/inference/v1"}
moonshot: {key: MOONSHOT_API_KEY, address: "https://api.moonshot.ai/v1"}
nebius: {key: NEBIUS_API_KEY, address: "https://api.studio.nebius.ai/v1"}
novita: {key: NOVITA_API_KEY, address: "https://api.novita.ai/v3/openai"}
nvidia_nim: {key: NVIDIA_NIM_API_KEY, address: "https://integrate.api.nvidia.com/v1"}
sambanova: {key: SAMBANOVA_API_KEY, address: "https://api.sambanova.ai/v1"}
zai: {key: ZAI_API_KEY, address: "https://api.z.ai/api/paas/v4"}
dashscope: {key: DASHSCOPE_API_KEY}
