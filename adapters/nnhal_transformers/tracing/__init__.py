"""Traces a Hugging Face model into nnhal's, through the hooks that transformers has for all."""
