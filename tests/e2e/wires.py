"""Links between a cluster's nodes that a test can cut, without being root."""
import itertools
import select
import socket
import threading
from contextlib import suppress


class Wire:
    """Carries one node's connections to another's port. While it is cut, nothing arrives."""

    def __init__(self, port):
        self.target, self.is_cut, self.is_closed = port, False, False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.ends = {}
        self.thread = threading.Thread(target=self._run)
        self.thread.start()

    def close(self):
        self.is_closed = True
        self.thread.join()
        for end in [self.listener, *self.ends]:
            end.close()

    def _run(self):
        while not self.is_closed:
            for ready in select.select([] if self.is_cut else [self.listener, *self.ends], [], [], 0.02)[0]:
                if ready is self.listener:
                    self._accept()
                elif ready in self.ends:
                    self._carry(ready)

    def _accept(self):
        near = self.listener.accept()[0]
        try:
            far = socket.create_connection(("127.0.0.1", self.target))
        except ConnectionRefusedError:
            near.close()
            return
        for end in near, far:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.ends |= {near: far, far: near}

    def _carry(self, source):
        with suppress(OSError):
            if data := source.recv(65536):
                self.ends[source].sendall(data)
                return
        self.ends.pop(self.ends[source]).close()
        self.ends.pop(source).close()


class Wiring:
    """Puts a Wire in each direction between the nodes of a cluster that has not started."""

    def __init__(self, cluster):
        self.wires = {}
        for (_, node), (number, peer) in itertools.permutations(enumerate(cluster, 1), 2):
            wire = self.wires[node, peer] = Wire(peer.peer_port)
            node.conf[f"cluster_formation.classic_config.nodes.{number}"] = f"{peer.name}:{wire.port}"

    def cut(self, node, *others):
        for other in others:
            self.wires[node, other].is_cut = self.wires[other, node].is_cut = True

    def heal(self):
        for wire in self.wires.values():
            wire.is_cut = False

    def close(self):
        for wire in self.wires.values():
            wire.close()
