"""The terminal app and the commands. They draw what the engine answers, and compute nothing."""
