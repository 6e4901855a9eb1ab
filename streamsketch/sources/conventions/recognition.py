from streamsketch.sources.containers import Container, Node
from streamsketch.sources.conventions.plain import Convention


def recognise(container: Container, root: Node) -> Convention:
    return Convention(container, root)
