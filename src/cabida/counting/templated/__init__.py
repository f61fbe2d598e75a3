"""Count for open models, with the model's own template and tokenizer as its engine runs them."""
