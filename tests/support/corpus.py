"""Real profiles, which are other people's data and live outside the project."""

import json
import os
from pathlib import Path

CORPUS = Path(os.environ.get("OPSCOPE_CORPUS") or Path(__file__).parents[3] / "shared" / "corpus")


def expected_answers(prefix=""):
    """Independent answers by file. Empty with no corpus, so that collection still works."""
    if not CORPUS.is_dir():
        return {}
    answers = json.loads((CORPUS / "expected.json").read_text())
    return {path: answer for path, answer in answers.items() if path.startswith(prefix)}
