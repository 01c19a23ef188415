"""Stand-ins for a fare search and a notifier. Each request that reaches them is printed."""

import argparse
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FARES = [{"departs": "07:45", "eur": 19}, {"departs": "16:30", "eur": 34}]
# Longer than the agent waits.
SLOW_SECONDS = 1.5


class Services(BaseHTTPRequestHandler):
    condition = "healthy"

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/search/fares":
            print(f"searched: {body['trip']}", flush=True)
            if self.condition == "search-down":
                self.reply(503, {"error": "The fare feed is down."})
            else:
                self.reply(200, {"fares": FARES})
        elif self.path == "/notify/messages":
            print(f"notified: {body['text']}", flush=True)
            self.reply(200, {"sent": True})
        else:
            self.reply(404, {"error": "There is no such path."})

    def reply(self, status: int, body: object) -> None:
        if self.condition == "slow":
            time.sleep(SLOW_SECONDS)
        encoded = json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("condition", choices=["healthy", "slow", "search-down"])
    parser.add_argument("--port", type=int, default=8901)
    arguments = parser.parse_args()
    Services.condition = arguments.condition
    with ThreadingHTTPServer(("127.0.0.1", arguments.port), Services) as server:
        print(f"127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
