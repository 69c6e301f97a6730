"""The widgets that pages are shown in."""
