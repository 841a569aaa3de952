"""A loopback TCP proxy for a test server, which drops the connection at a chosen message."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class DisconnectingProxy(socketserver.ThreadingTCPServer):
    """A proxy that disconnects once, after the client has sent all `markers` in order.

    Attributes:
        forward_last_message: Whether the server receives the message with the last marker.
        close_server_socket: If false, the server is left with a half-open connection.
        refuse_reconnects: Whether new connections are refused after the disconnect.
    """

    daemon_threads = True

    def __init__(self, port, markers, forward_last_message=False, close_server_socket=True, refuse_reconnects=False):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.port = port
        self.markers = [marker.encode() for marker in markers]
        self.forward_last_message = forward_last_message
        self.close_server_socket = close_server_socket
        self.refuse_reconnects = refuse_reconnects
        self.half_open_sockets = []

    def verify_request(self, *_):
        return bool(self.markers) or not self.refuse_reconnects


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        proxy = self.server
        client = self.request
        with socket.create_connection(("127.0.0.1", proxy.port)) as server, suppress(OSError):
            while True:
                readable_socket = select.select([client, server], [], [])[0][0]
                data = readable_socket.recv(1 << 16)
                if not data:
                    return None
                if readable_socket is client and proxy.markers and proxy.markers[0] in data:
                    del proxy.markers[0]
                    if not proxy.markers:
                        return self._disconnect(server, data)
                receiver = server if readable_socket is client else client
                receiver.sendall(data)

    def _disconnect(self, server, data):
        if self.server.forward_last_message:
            server.sendall(data)
            server.recv(1 << 16)
        if not self.server.close_server_socket:
            self.server.half_open_sockets.append(server.dup())


@contextmanager
def run_disconnecting_proxy(server, url, *markers, **options):
    """Run a `DisconnectingProxy` for `server`, and yield `url` with the proxy's port."""
    with DisconnectingProxy(server.port, markers, **options) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield url.replace(f":{server.port}/", f":{proxy.server_address[1]}/")
        finally:
            proxy.shutdown()
            for half_open_socket in proxy.half_open_sockets:
                half_open_socket.close()
    assert not proxy.markers, f"the client never sent the markers {proxy.markers}"
