"""`request` of check_in.sh, for an image that has Python and no curl."""

import sys
import urllib.error
import urllib.request

method, url, token = sys.argv[1:]
headers = {"Content-Type": "application/json", "User-Agent": "fleetwarden"}
request = urllib.request.Request(url, sys.stdin.buffer.read(), headers, method=method)
request.add_unredirected_header("Authorization", "Bearer " + token)
try:
    answer = urllib.request.urlopen(request, timeout=20)
except urllib.error.HTTPError as refusal:
    answer = refusal
except OSError as error:
    sys.exit(f"{url}: {error}")
sys.stdout.buffer.write(answer.read() + b"%d" % answer.getcode())
