"""Writes first inputs for fuzz_logins: claims, a token that holds them, and queries."""
import base64
import json
import sys
from pathlib import Path

claims = json.dumps({
    "sub": "ann", "aud": ["mq"], "exp": 5, "nbf": 1, "scope": "mq.read:%2F/a*b/{sub}* mq.tag:a mq.read:{vhost}/*/k",
    "a": [{"b": {"mq": "read:*/*"}}],
    "authorization_details": [{"type": "mq", "actions": ["read"], "locations": "cluster:m*/vhost:*/queue:a"}]})
token = ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=")
                 for part in ['{"alg":"RS256"}', claims, "signature"])
queries = [
    '''{for, [{name, <<"">>, {'or', [{'not', {exists, "${username}"}}, {in_group, "a" "b", "member"}]}}]}. % note''',
    '''{'and', [{match, {attribute, "a", "cn"}, {string, "^${username}"}}, {in_group_nested, "a", "m", onelevel}]}''']
for number, text in enumerate([claims, token, *queries]):
    (Path(sys.argv[1]) / f"seed-{number}").write_text(text)
