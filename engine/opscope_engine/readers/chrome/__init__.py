"""Chrome trace JSON."""


def find(files: object, root: object) -> list[object]:
    return []
