"""The person at a notebook, who runs a cell now and then. It runs outside the recording."""

import os
import sys
import time

import remote
from jupyter_client import BlockingKernelClient

if __name__ == "__main__":
    while not (os.path.exists(sys.argv[1]) and os.path.getsize(sys.argv[1])):
        time.sleep(0.1)
    time.sleep(0.1)
    client = BlockingKernelClient(connection_file=sys.argv[1])
    client.load_connection_file()
    client.start_channels()
    client.wait_for_ready(60)
    client.execute_interactive("from interactive import cell")
    while True:
        time.sleep(remote.about(1.5))
        client.execute_interactive("cell()")
