"""A policy: move an application's components off busy nodes. It needs only the standard library."""

import argparse
import json
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Muster:
    """A client of the HTTP API."""

    server: str
    token: str

    def call(self, path: str, body: object = None, **query: str) -> dict[str, Any]:
        """Get a route, or post to it if there is a body."""
        request = urllib.request.Request(
            f"{self.server}/v1/{path}?{urllib.parse.urlencode(query)}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
        )
        if self.token:
            request.add_header("Authorization", f"Bearer {self.token}")
        with urllib.request.urlopen(request, timeout=30) as response:
            answer: dict[str, Any] = json.load(response)
        return answer

    def every(self, path: str, **query: str) -> list[dict[str, Any]]:
        """Read all the pages of a list."""
        rows: list[dict[str, Any]] = []
        while True:
            page = self.call(path, **query)
            rows += page[path]
            query["page_token"] = page["next_page_token"]
            if not query["page_token"]:
                return rows


def cores(quantity: str) -> float:
    """Read a quantity of CPU."""
    return float(quantity[:-1]) / 1000 if quantity.endswith("m") else float(quantity)


def relieve(muster: Muster, application: str, busy: float) -> None:
    """Submit a plan that moves one copy, if any is on a busy node and a calmer one will take it."""
    state = muster.call(f"applications/{urllib.parse.quote(application, safe='')}")["state"]
    if state["state"] != "ready":
        return
    load = {
        f"{node['backend']}/{node['hostname']}": cores(node["usage"]["cpu"]) / capacity
        for node in muster.every("nodes")
        if "cpu" in node["usage"] and (capacity := cores(node["allocatable"].get("cpu", "0")))
    }
    calmest = [node for node in sorted(load, key=load.__getitem__) if load[node] < busy]
    for copy in muster.every("copies", application=application):
        if load.get(copy["node"], 0) < busy:
            continue
        # A move stays within the backend. Muster checks everything else.
        backend = copy["node"].partition("/")[0]
        for target in [node for node in calmest if node.startswith(f"{backend}/")][:10]:
            plan = {
                "name": f"relieve-{state['version']}",
                "application": application,
                "version": state["version"],
                "actions": [{"do": "move", "component": copy["component"], "from": copy["node"], "to": target}],
            }
            try:
                muster.call("plans", {"plan": plan})
            except urllib.error.HTTPError as refusal:
                print(json.load(refusal)["message"], file=sys.stderr)
            else:
                print(f"moving {copy['component']} from {copy['node']} to {target}", flush=True)
                return


def main() -> None:
    """Look every ten seconds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("application")
    parser.add_argument("--server", default="http://127.0.0.1:8080")
    parser.add_argument("--token-file", type=Path)
    parser.add_argument("--busy", type=float, default=0.8, help="part of a node's CPU that is requested")
    parser.add_argument("--once", action="store_true")
    args = parser.parse_args()
    muster = Muster(args.server, args.token_file.read_text().strip() if args.token_file else "")
    while True:
        try:
            relieve(muster, args.application, args.busy)
        except OSError as error:
            if args.once:
                sys.exit(str(error))
            print(error, file=sys.stderr)
        if args.once:
            return
        time.sleep(10)


if __name__ == "__main__":
    main()
