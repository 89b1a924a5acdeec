"""A node whose date is wrong, or is set while it runs. Its other clocks stay right."""
import sysconfig
from pathlib import Path

LIBRARY = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "faketime/libfaketimeMT.so.1")
HOUR = 3600


def set_date(node, offset_s):
    """Call it once before the node starts."""
    file, draft = node.directory / "date", node.directory / "date.new"
    draft.write_text(f"{offset_s:+d}")
    draft.replace(file)
    assert LIBRARY.exists()
    node.env = node.env | {"LD_PRELOAD": str(LIBRARY), "FAKETIME_TIMESTAMP_FILE": str(file), "FAKETIME_NO_CACHE": "1",
                           "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1",
                           "ASAN_OPTIONS": "verify_asan_link_order=0"}
