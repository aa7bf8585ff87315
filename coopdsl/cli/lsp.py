"""`coopc lsp`"""

import gc
import sys
from importlib.util import find_spec

from coopdsl.cli import common
lazy from coopdsl.lsp.server import create_server


def main(arguments: list[str]) -> int:
    description = "Run the language server. An editor starts this command and communicates with it over LSP."
    parser = common.create_parser("coopc lsp", description)
    parser.add_argument("--stdio", action="store_true", help="communicate over standard input and output (the default)")
    parser.parse_args(arguments)
    if find_spec("pygls") is None:
        parser.error("the language server needs pygls; install coopdsl with its extra, as `coopdsl[lsp]`")
    server = create_server()
    gc.freeze()
    # pygls closes the stream that it is given.
    with open(sys.stdout.fileno(), "wb", closefd=False) as output_stream:
        server.start_io(stdout=output_stream)
    return 0 if server.was_shut_down else 1
