"""The baseline: a bare Flask echo. `python -m benchmarks.echo stock|ours PORT`"""

import logging
import sys
import time

import waitress
from flask import Flask, jsonify, request

app = Flask(__name__)


@app.post("/<path:anything>")
def echo(anything):
    return jsonify(request.get_json())


if __name__ == "__main__":
    hosting, port = sys.argv[1], int(sys.argv[2])
    logging.getLogger("waitress.queue").disabled = True
    if hosting == "stock":
        # A thread for each connection: with its default of four, waitress is far slower.
        waitress.serve(app, host="127.0.0.1", port=port, threads=32)
    else:
        from receivers.standin.hosting import tuning
        from receivers.standin.hosting.listener import Listener

        Listener("127.0.0.1", port).serve(app, threads=32, max_body=1 << 20)
        tuning.for_serving()
        while True:
            time.sleep(0.2)
            tuning.share_one_core()
