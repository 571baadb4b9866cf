"""Text to tokens and back: the tokenizer, the chat template, and where a completion ends."""
