"""Count for models whose prompt we cannot render: OpenAI's, Claude, Gemini and the unknown."""
