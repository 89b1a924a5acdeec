"""Every key of RabbitMQ 4.3's configuration schemas works, or is named with the reason why not."""
from pathlib import Path

from harness import run_program

KEYS_PER_RUN = 40  # the log counts more warnings than 50, in place of writing them


def listed_keys():
    """rabbitmq_keys.txt, as the section of each key."""
    sections, section = {}, None
    for line in (Path(__file__).parent / "rabbitmq_keys.txt").read_text().splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif not line.startswith("#"):
            sections |= dict.fromkeys(line.split(), section)
    return sections


def verdicts(keys, path):
    """A problem stops a check before it warns, so those keys are left out of the next."""
    found, status = {}, 78
    while status != 0:
        rest = [key for key in keys if key not in found]
        path.write_text("".join(f"{key.replace('*', 'x')} = ?\n" for key in rest))
        done = run_program("coney", "--check", "--config", path)
        status = done.returncode
        assert status == 0 or done.stderr
        for line in done.stderr.splitlines():
            number, _, text = line.partition(f"{path}:")[2].partition(": ")
            found.setdefault(rest[int(number) - 1], verdict(text))
    return {key: found.get(key, "works") for key in keys}


def verdict(text):
    for words, name in [("unknown setting", "unknown"), ("is not supported, and not safe to ignore: ", "refused"),
                        ("is ignored: it has no meaning without Erlang", "erlang"),
                        ("is ignored: it is for a plugin", "plugin"), ("is ignored: ", "ignored")]:
        if words in text:
            return name
    return "works"  # it has read the value


def all_verdicts(keys, path):
    runs = [keys[start:start + KEYS_PER_RUN] for start in range(0, len(keys), KEYS_PER_RUN)]
    return {key: name for run in runs for key, name in verdicts(run, path).items()}


def test_each_key_of_rabbitmq_works_or_says_why_not(tmp_path):
    listed = listed_keys()
    assert len(listed) > 900
    found = all_verdicts(list(listed), tmp_path / "a.conf")
    assert {key: name for key, name in found.items() if name != listed[key]} == {}
