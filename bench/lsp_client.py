"""A small client of the Language Server Protocol, which talks to `coopc lsp` over its standard streams."""

import json
import queue
import subprocess
import sys
import threading
from itertools import count

TIMEOUT_SECONDS = 120


class LspClient:
    def __init__(self, capabilities=None):
        command = [sys.executable, "-m", "coopdsl", "lsp"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._messages = queue.Queue()
        self._notifications = []
        self._id_counter = count(1)
        self.versions = {}
        threading.Thread(target=self._read_messages, daemon=True).start()
        self.capabilities = self.send_request(
            "initialize", processId=None, rootUri=None, capabilities=capabilities or {}
        )
        self.send_notification("initialized")

    def _read_messages(self):
        with self.process.stdout as stream:
            while line := stream.readline():
                length = int(line.removeprefix(b"Content-Length:"))
                while stream.readline().strip():
                    pass
                self._messages.put(json.loads(stream.read(length)))
        self._messages.put(None)

    def _send_message(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _receive_message(self):
        message = self._messages.get(timeout=TIMEOUT_SECONDS)
        assert message is not None, "the server ended"
        return message

    def send_notification(self, method, **params):
        self._send_message(method=method, params=params)

    def send_request(self, method, **params):
        self._send_message(id=next(self._id_counter), method=method, **({"params": params} if params else {}))
        while "method" in (message := self._receive_message()):
            self._notifications.append(message)
        assert "error" not in message, message["error"]
        return message["result"]

    def wait_for_diagnostics(self, path):
        """Return the next diagnostics that are published for the document's latest version."""
        expected = (path.as_uri(), self.versions.get(path))
        while True:
            message = self._notifications.pop(0) if self._notifications else self._receive_message()
            if message["method"] == "textDocument/publishDiagnostics":
                if (message["params"]["uri"], message["params"].get("version")) == expected:
                    return message["params"]["diagnostics"]

    def open_document(self, path, text):
        self.versions[path] = next(self._id_counter)
        document = {"uri": path.as_uri(), "languageId": "slang", "version": self.versions[path], "text": text}
        self.send_notification("textDocument/didOpen", textDocument=document)
        return self.wait_for_diagnostics(path)

    def change_document(self, path, text, **change_fields):
        self.versions[path] = next(self._id_counter)
        document = {"uri": path.as_uri(), "version": self.versions[path]}
        self.send_notification(
            "textDocument/didChange", textDocument=document, contentChanges=[{"text": text, **change_fields}]
        )
        return self.wait_for_diagnostics(path)

    def close_document(self, path):
        del self.versions[path]
        self.send_notification("textDocument/didClose", textDocument={"uri": path.as_uri()})
        return self.wait_for_diagnostics(path)

    def send_document_request(self, method, path, **params):
        return self.send_request(f"textDocument/{method}", textDocument={"uri": path.as_uri()}, **params)

    def stop_server(self):
        """Shut the server down, and return its exit status."""
        self.send_request("shutdown")
        self._send_message(method="exit")
        with self.process.stdin:
            return self.process.wait(TIMEOUT_SECONDS)
