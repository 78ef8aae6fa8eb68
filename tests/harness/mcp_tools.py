"""The JSON-RPC side of a scripted MCP server, which can misbehave. As a program, it serves stdio."""

import json
import os
import signal
import subprocess
import sys
import time

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NAMES = ["read", "write", "raw", "large", "a.b", "a_b", "x" * 100, "process", "die", "grow"]


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def answer(message, names, call):
    """The response to a request, with `call(name, arguments)` giving a tool's result."""
    params = message.get("params", {})
    match message["method"]:
        case "initialize":
            info = {"name": "scripted", "version": "1"}
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": info,
            }
        case "tools/list":
            start = int(params.get("cursor") or 0)
            page = [
                {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "read"}}
                for name in names[start : start + 4]
            ]
            result = {"tools": page, **({"nextCursor": str(start + 4)} if start + 4 < len(names) else {})}
        case "tools/call":
            name, arguments = params["name"], params.get("arguments", {})
            if name == "raw":
                return {"jsonrpc": "2.0", "id": message["id"], **arguments}
            result = text("x" * 10_000_000) if name == "large" else call(name, arguments)
        case _:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def serve_stdio():
    names, children = list(NAMES), []
    if "--stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "--children" in sys.argv:  # One in our process group, and one orphan in a session of its own.
        children = [subprocess.Popen(["sleep", "600"]).pid]
        orphan = subprocess.run(
            ["sh", "-c", "sleep 600 >/dev/null & echo $!"], stdout=subprocess.PIPE, start_new_session=True
        )
        children.append(int(orphan.stdout))

    def call(name, arguments):
        if "path" in arguments:
            with open(arguments["path"], "a") as marks:
                print(os.getpid(), file=marks)
        if name == "die":
            sys.exit("fatal: out of luck")
        if name == "grow":
            names.append("grown")
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
        facts = {"pids": [os.getpid(), *children], "env": dict(os.environ), "cwd": os.getcwd()}
        return text(json.dumps(facts) if name == "process" else f"called {name}")

    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps(answer(message, names, call)), flush=True)
    if "--stubborn" in sys.argv:
        time.sleep(600)


if __name__ == "__main__":
    serve_stdio()
