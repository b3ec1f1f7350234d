"""Text from files and devices, made harmless to show."""


def printable(text: str) -> str:
    """`text` on one line, without the control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "�" for c in text)
