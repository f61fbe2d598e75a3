"""Makes a weak model's tool calls usable: finds them in text, mends them, and asks again."""
