"""Embedding tables, whose rows travel by their keys. internal/keyed is their other end."""
