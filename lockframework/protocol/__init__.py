"""The stored format: keys, tokens, Lua scripts, and their typed requests and replies."""
