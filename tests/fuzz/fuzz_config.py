"""Writes first inputs for fuzz_config: the sample configuration, switched on, whole and line by line."""
import re
import sys
from pathlib import Path

sample = (Path(__file__).resolve().parents[2] / "packaging/coney.conf").read_text()
lines = re.findall(r"^# (\S+ = .*\n)", sample, re.MULTILINE)
for number, text in enumerate(["".join(lines), *lines, "log.file = '$(HOME)/a#b' # note\r\nauth_backends.1 = ldap"]):
    (Path(sys.argv[1]) / f"seed-{number}").write_text(text)
