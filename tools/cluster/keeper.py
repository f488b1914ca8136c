"""The first process of a cluster's namespaces. It builds the cluster and answers requests until
its input closes. When it ends, the kernel ends all that runs in the cluster, and frees the rest."""

import json
import os
import select
import socket
import sys
from contextlib import suppress

from cluster import hosts
from cluster.layout import FOLDER, ClusterError, Layout, UnavailableError
from cluster.switch import Switch

LONGEST_REQUEST = 4096


def answer(switch: Switch, caller: socket.socket) -> None:
    caller.settimeout(10)
    request = caller.recv(LONGEST_REQUEST + 1)
    try:
        if len(request) > LONGEST_REQUEST:
            raise ClusterError(f"a request has at most {LONGEST_REQUEST} bytes")
        reply = "ok " + switch.obey(request.decode(errors="replace"))
    except UnavailableError as error:
        reply = f"unavailable {error}"
    except (ClusterError, OSError) as error:
        reply = f"error {error}"
    caller.send(reply.encode())


def reap_orphans() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the keeper runs only in namespaces of its own")
    layout = Layout(**json.loads(sys.argv[1]))
    try:
        switch = Switch(layout, hosts.build(layout))
    except (ClusterError, OSError) as error:
        sys.exit(str(error))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(f"{FOLDER}/control")
        server.listen(1024)
        print("ready", flush=True)
        while 0 not in (ready := select.select([0, server.fileno()], [], [], 0.1)[0]):
            if ready:
                with suppress(OSError), server.accept()[0] as caller:
                    answer(switch, caller)
            reap_orphans()


if __name__ == "__main__":
    main()
