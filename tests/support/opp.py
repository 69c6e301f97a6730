"""Small, synthetic operator stores."""

import json

AI_CORE = "op_impl/ai_core/tbe/config/{soc}/aic-{soc}-ops-info{part}.json"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def ai_core_table(package, table, soc="ascend910b", part=""):
    return write(package / AI_CORE.format(soc=soc, part=part), table)


def entry(inputs="float16,float", outputs=None, formats=None, **settings):
    """One input `x` and one output `y`. A setting is a flag, or a whole section."""
    sections = {"input0": {"name": "x"}, "output0": {"name": "y"}}
    if inputs:
        sections["input0"]["dtype"], sections["output0"]["dtype"] = inputs, outputs or inputs
    if formats:
        sections["input0"]["format"] = formats
    return sections | {name: {"flag": value} if isinstance(value, str) else value for name, value in settings.items()}
