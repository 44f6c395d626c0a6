"""The pieces of the benchmark page's tables."""

TARGET_HEADINGS = ("work", "measured", "target", "result")


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ("---",) * len(head), *rows))


def verdict(met):
    return "met" if met else "**missed**"
