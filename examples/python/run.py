"""Runs one command through Writ's HTTP API, using only the standard library.

usage: WRIT_URL=... WRIT_TOKEN=... python3 run.py   (`writ status --json` has both)
"""

import json
import os
import sys
import urllib.error
import urllib.request
import uuid


def call(path, body=None):
    request = urllib.request.Request(
        os.environ["WRIT_URL"] + path,
        data=json.dumps(body).encode() if body else None,
        headers={"Authorization": "Bearer " + os.environ["WRIT_TOKEN"]},
    )
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        sys.exit(refusal.read().decode())


request = {
    # Reuse this id when you retry: Writ never runs the same id twice.
    "operationId": str(uuid.uuid4()),
    "actionType": "shell",
    "actionPayload": {"command": "echo 42 | tee answer.txt"},
    "expectedEvidence": [
        {
            "probe": {"actionType": "files", "actionPayload": {"op": "read", "path": "answer.txt"}},
            "expect": {"$.text": "42\n"},
        }
    ],
}
answer = call("/v1/tickets", request)
if "ticket" not in answer:
    sys.exit("It waits for the approval " + answer["approvalId"])
observation = call("/v1/operations?wait=30s", {**request, "authorizationTicket": answer["ticket"]})
while observation["status"] == "running":
    observation = call(f"/v1/operations/{request['operationId']}?wait=30s")
print(observation["status"], observation["summary"])
sys.exit(0 if observation["status"] == "verified" else 1)
