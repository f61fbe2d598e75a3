"""Tokenizing as llama.cpp and Ollama do. They run a GGUF's vocabulary, not tokenizer.json."""
