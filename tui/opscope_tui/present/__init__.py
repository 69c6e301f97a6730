"""Formatters that a tab and its command share. They use Rich, and never Textual."""
