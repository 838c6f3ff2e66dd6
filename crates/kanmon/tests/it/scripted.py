"""A 2025-06-18 stdio server for the hub's tests: `scripted.py FOLDER`.

It lists FOLDER/tools.json, announces changes to that file, and appends each call's params, byte for
byte, to FOLDER/calls. A call answers with its `say` argument, or else its number; `sleep`, `crash`,
`fail`, `env`, `read`, `write` and `connect` do what they say. A call with a progress token reports 0.
"""

import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
lock = threading.Lock()


def send(message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def act(arguments, number):
    time.sleep(arguments.get("sleep", 0))
    if arguments.get("crash"):
        print("about to crash", file=sys.stderr, flush=True)
        os._exit(3)
    if "env" in arguments:
        print("my variable:", os.environ.get(arguments["env"]), file=sys.stderr, flush=True)
        return os.environ.get(arguments["env"], "unset")
    if "read" in arguments:
        return Path(arguments["read"]).read_text()
    if "write" in arguments:
        return str(Path(arguments["write"]).write_text("written"))
    if "connect" in arguments:
        socket.create_connection(("127.0.0.1", arguments["connect"]), timeout=5).close()
        return "connected"
    if arguments.get("pid"):
        return str(started)
    return arguments.get("say", f"call {number}")


def call(request, line):
    with lock, open(folder / "calls", "a+") as calls:
        calls.write(line)
        calls.seek(0)
        number = len(calls.readlines())
    arguments = request["params"].get("arguments", {})
    if (token := request["params"].get("_meta", {}).get("progressToken")) is not None:
        send({"method": "notifications/progress", "params": {"progressToken": token, "progress": 0}})
    try:
        text, is_error = act(arguments, number), bool(arguments.get("fail"))
    except OSError as error:
        text, is_error = f"failed: {error}", True
    send({"id": request["id"], "result": {"content": [{"type": "text", "text": text}], "isError": is_error}})


def watch():
    seen = (folder / "tools.json").read_text()
    while True:
        time.sleep(0.05)
        if (now := (folder / "tools.json").read_text()) != seen:
            seen = now
            send({"method": "notifications/tools/list_changed"})


started = time.time_ns()
threading.Thread(target=watch, daemon=True).start()
print("a banner that is no message", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        info = {"name": "scripted", "version": "1"}
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": info,
        }
        send({"id": request["id"], "result": result})
    elif request["method"] == "tools/list":
        send({"id": request["id"], "result": {"tools": json.loads((folder / "tools.json").read_text())}})
    elif request["method"] == "tools/call":
        threading.Thread(target=call, args=(request, line), daemon=True).start()
    else:
        send({"id": request["id"], "error": {"code": -32601, "message": "Method not found"}})
