"""What a bad disk does to a broker's files."""
from support import eventually
from traffic import numbered

CATALOG = "0" * 16


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 4]))


def cut(path, offset):
    with path.open("r+b") as file:
        file.truncate(offset)


def zero(path, start, end):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(end - start))


def remove(path, _offset):
    path.unlink()


def fail_one_scrub(node, path):
    """The file is a directory until the node has failed to read it."""
    aside, link = node.directory / "aside", node.directory / "link"
    aside.hardlink_to(path)
    link.symlink_to(node.directory)
    link.replace(path)
    eventually(lambda: f"cannot read {path}" in node.log())
    aside.replace(path)


def place_of(node, number, size):
    """The segment that holds a numbered message, and the offset."""
    start = numbered(number, size)[:100]
    return next((path, offset) for path in (node.data_dir / "logs").glob("*.segment")
                if (offset := path.read_bytes().find(start)) >= 0)


def catalog_files(node):
    return sorted((node.data_dir / "logs").glob(f"{CATALOG}-*"))


def declarations_of(nodes, queue):
    """Each catalog file that names the queue, and the offset."""
    return [(path, offset) for node in nodes for path in catalog_files(node)
            if (offset := path.read_bytes().find(queue.encode())) >= 0]


def snapshots(node):
    """Those of queues."""
    return [path for path in (node.data_dir / "logs").glob("*.snapshot") if not path.name.startswith(CATALOG)]
