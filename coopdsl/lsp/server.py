"""The open documents and the LSP handlers."""

import asyncio
import gc
import os
from contextlib import suppress
from operator import attrgetter
from typing import Any

from lsprotocol import types as lsp
from pygls import uris
from pygls.lsp.server import LanguageServer

from coopdsl.api.options import create_options
from coopdsl.diagnostics import CompileAbort, Diagnostic, DiagnosticError
from coopdsl.diagnostics.source import Source, Span
from coopdsl.diagnostics.source_files import read_source
from coopdsl.lsp import completion, navigation, outline, probes, signatures
from coopdsl.lsp.analysis import DocumentAnalysis
from coopdsl.lsp.positions import PositionConverter
from coopdsl.lsp.settings import find_compile_options
from coopdsl.support.version import __version__

_EDIT_DEBOUNCE_SECONDS = 0.002  # coalesces edits that are already queued
_BACK_END_DELAY_SECONDS = 0.2  # idle time before lowering and code generation run
_GC_IDLE_SECONDS = 0.05  # idle time before garbage collection
_GC_MIN_OBJECTS = 20_000  # fewer new objects do not trigger a collection


class Document:
    def __init__(self, uri: str, text: str, version: int) -> None:
        self.uri = uri
        self.version = version
        self.is_file = uris.uri_scheme(uri) == "file"
        self.source = Source(os.path.normpath(uris.to_fs_path(uri) or uri) if self.is_file else uri, "")
        self.set_text(text)
        self.compile_options: dict[str, Any] = {}
        self.project_errors: list[Diagnostic] = []
        self.analysis: DocumentAnalysis | None = None
        self.is_stale = True
        self.pending_timer: asyncio.TimerHandle | None = None
        self.read_settings()

    def set_text(self, text: str) -> None:
        # A client that sends a byte-order mark counts it as a column.
        self.source = Source(self.source.name, " " + text[1:] if text.startswith("\ufeff") else text)

    def read_settings(self) -> None:
        try:
            self.compile_options, self.project_errors = (
                find_compile_options(self.source.name) if self.is_file else {},
                [],
            )
        except DiagnosticError as error:
            self.project_errors = error.diagnostics  # the last valid options remain in effect


class Server(LanguageServer):
    def __init__(self) -> None:
        # With full synchronisation, pygls does not apply ranged edits; `handle_did_change` does.
        super().__init__("coopc", __version__, text_document_sync_kind=lsp.TextDocumentSyncKind.Full)
        self.documents: dict[str, Document] = {}
        self.was_shut_down = False
        self._gc_timer: asyncio.TimerHandle | None = None

    @property
    def position_converter(self) -> PositionConverter:
        return PositionConverter(self.workspace.position_codec)

    def has_client_capability(self, capability: str) -> bool:
        with suppress(AttributeError):  # each level may be None
            return bool(attrgetter(capability)(self.client_capabilities))
        return False

    def get_analysis(self, document: Document) -> DocumentAnalysis:
        if document.analysis is None or document.is_stale:
            unsaved = {other.source.name: other.source.text for other in self.documents.values() if other.is_file}
            keywords: dict[str, Any] = document.compile_options | {"includes": unsaved, "validate": False}
            document.analysis, document.is_stale = DocumentAnalysis(document.source, create_options(**keywords)), False
            document.analysis.run_front_end()
        self._schedule_idle_gc()
        return document.analysis

    def _schedule_idle_gc(self) -> None:
        """Collect garbage when idle, since an automatic collection would delay a response."""
        if self._gc_timer:
            self._gc_timer.cancel()
        if gc.get_count()[0] > _GC_MIN_OBJECTS:
            self._gc_timer = asyncio.get_running_loop().call_later(_GC_IDLE_SECONDS, gc.collect)

    def resolve_position(self, uri: str, position: lsp.Position) -> tuple[DocumentAnalysis, int]:
        """A document that the client never opened is read from the disk."""
        document = self.documents.get(uri)
        if document is None:
            document = Document(uri, "", 0)
            with suppress(CompileAbort):
                document.set_text(read_source(document.source.name).text)
        return probes.close_open_braces(self.get_analysis(document)), self.position_converter.get_offset(
            document.source, position
        )

    def invalidate_document(self, document: Document, delay: float, run_back_end: bool) -> None:
        """Publish new diagnostics after `delay` seconds. Unless `run_back_end`, the front end's are published first."""
        document.is_stale = True
        self._schedule_diagnostics(document, delay, run_back_end)

    def invalidate_dependents(self, changed: Document) -> None:
        for other in self.documents.values():
            if other is not changed and other.analysis and other.analysis.depends_on(changed.source.name):
                self.invalidate_document(other, _BACK_END_DELAY_SECONDS, run_back_end=True)

    def reload_documents(self) -> None:
        for document in self.documents.values():
            document.read_settings()
            self.invalidate_document(document, _EDIT_DEBOUNCE_SECONDS, run_back_end=True)

    def _schedule_diagnostics(
        self, document: Document, delay: float, run_back_end: bool, published: list[Diagnostic] | None = None
    ) -> None:
        if document.pending_timer:
            document.pending_timer.cancel()
        document.pending_timer = asyncio.get_running_loop().call_later(
            delay, self._publish_diagnostics, document, run_back_end, published
        )

    def _publish_diagnostics(self, document: Document, run_back_end: bool, published: list[Diagnostic] | None) -> None:
        analysis = self.get_analysis(document)
        if run_back_end:
            analysis.run_back_end()
        diagnostics = document.project_errors + analysis.collect_diagnostics()
        if diagnostics != published:
            converted = [self._convert_diagnostic(analysis, diagnostic) for diagnostic in diagnostics]
            self.text_document_publish_diagnostics(
                lsp.PublishDiagnosticsParams(document.uri, converted, document.version)
            )
        if not run_back_end:
            self._schedule_diagnostics(document, _BACK_END_DELAY_SECONDS, True, diagnostics)

    def get_location(self, span: Span) -> lsp.Location:
        name = span[0].name
        uri = next((document.uri for document in self.documents.values() if document.source.name == name), None)
        return lsp.Location(
            uri or uris.from_fs_path(os.path.abspath(name)) or name, self.position_converter.get_range(span)
        )

    def _convert_diagnostic(self, analysis: DocumentAnalysis, diagnostic: Diagnostic) -> lsp.Diagnostic:
        """A diagnostic in another file is reported on the line that includes or imports that file."""
        span, labels = diagnostic.span, diagnostic.labels
        lines = [
            diagnostic.message,
            diagnostic.label,
            *(f"note: {n}" for n in diagnostic.notes),
            diagnostic.help and f"help: {diagnostic.help}",
        ]
        if diagnostic.file != analysis.source.name:
            references = list(analysis.iter_file_references(analysis.source))
            references.sort(key=lambda reference: reference[1].name != diagnostic.file)
            is_included = references and analysis.depends_on(diagnostic.file)
            span, labels = (
                references[0][0] if is_included else (analysis.source, 0, 0),
                [(span, diagnostic.message), *labels],
            )
            lines[0] = (
                f"in {os.path.basename(diagnostic.file)}: {diagnostic.message}"
                if diagnostic.line
                else diagnostic.message
            )
        related = [
            lsp.DiagnosticRelatedInformation(self.get_location(label_span), text)
            for label_span, text in labels
            if label_span[0].text
        ]
        return lsp.Diagnostic(
            self.position_converter.get_range(span),
            "\n".join(filter(None, lines)),
            severity=lsp.DiagnosticSeverity.Error if diagnostic.severity == "error" else lsp.DiagnosticSeverity.Warning,
            code=diagnostic.code,
            source="coopc",
            related_information=related or None,
        )

    def build_quick_fixes(self, params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
        document = self.documents.get(params.text_document.uri)
        if document is None:
            return []
        analysis, actions = self.get_analysis(document), []
        for diagnostic in analysis.collect_diagnostics():
            if diagnostic.fix is not None and diagnostic.span[0] is analysis.source:
                converted = self._convert_diagnostic(analysis, diagnostic)
                if (
                    converted.range.start.line <= params.range.end.line
                    and params.range.start.line <= converted.range.end.line
                ):
                    edit = lsp.WorkspaceEdit({document.uri: [lsp.TextEdit(converted.range, diagnostic.fix)]})
                    verb = "Insert" if diagnostic.span[1] == diagnostic.span[2] else "Change to"
                    title = f"{verb} `{diagnostic.fix}`" if diagnostic.fix else "Remove"
                    actions.append(lsp.CodeAction(title, lsp.CodeActionKind.QuickFix, [converted], True, edit=edit))
        return actions


def create_server() -> Server:
    server = Server()
    _register_notification_handlers(server)
    _register_request_handlers(server)
    return server


def _register_notification_handlers(server: Server) -> None:
    @server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
    def handle_did_open(params: lsp.DidOpenTextDocumentParams) -> None:
        text_document = params.text_document
        if previous := server.documents.get(text_document.uri):
            _cancel_pending_analysis(previous)
        document = server.documents[text_document.uri] = Document(
            text_document.uri, text_document.text, text_document.version
        )
        server.invalidate_document(document, 0, run_back_end=True)
        server.invalidate_dependents(document)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
    def handle_did_change(params: lsp.DidChangeTextDocumentParams) -> None:
        document = server.documents[params.text_document.uri]
        document.version = params.text_document.version
        for change in params.content_changes:
            text, source = change.text, document.source
            if isinstance(change, lsp.TextDocumentContentChangePartial):
                start, end = (
                    server.position_converter.get_offset(source, position)
                    for position in (change.range.start, change.range.end)
                )
                text = source.text[:start] + text + source.text[end:]
            document.set_text(text)
        server.invalidate_document(document, _EDIT_DEBOUNCE_SECONDS, run_back_end=False)
        server.invalidate_dependents(document)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
    def handle_did_close(params: lsp.DidCloseTextDocumentParams) -> None:
        if document := server.documents.pop(params.text_document.uri, None):
            _cancel_pending_analysis(document)
            server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(document.uri, []))
            server.invalidate_dependents(document)

    @server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
    def handle_did_save(params: lsp.DidSaveTextDocumentParams) -> None:
        server.reload_documents()

    @server.feature(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def handle_watched_files(params: lsp.DidChangeWatchedFilesParams) -> None:
        server.reload_documents()

    @server.feature(lsp.INITIALIZED)
    def handle_initialized(params: lsp.InitializedParams) -> None:
        if server.has_client_capability("workspace.did_change_watched_files.dynamic_registration"):
            watchers = [lsp.FileSystemWatcher(pattern) for pattern in ("**/coopc.toml", "**/*.{slang,coop}")]
            options = lsp.DidChangeWatchedFilesRegistrationOptions(watchers)
            registration = lsp.Registration("files", lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(lsp.RegistrationParams([registration]))

    @server.feature(lsp.SHUTDOWN)
    def handle_shutdown(params: None) -> None:
        server.was_shut_down = True


def _cancel_pending_analysis(document: Document) -> None:
    if document.pending_timer:
        document.pending_timer.cancel()


def _register_request_handlers(server: Server) -> None:
    @server.feature(lsp.TEXT_DOCUMENT_HOVER)
    def handle_hover(params: lsp.HoverParams) -> lsp.Hover | None:
        analysis, offset = server.resolve_position(params.text_document.uri, params.position)
        name = navigation.find_name_token(analysis, offset)
        if name and (text := navigation.build_hover_text(analysis, name)):
            return lsp.Hover(
                lsp.MarkupContent(lsp.MarkupKind.Markdown, text), server.position_converter.get_range(name.span)
            )
        return None

    @server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
    def handle_definition(params: lsp.DefinitionParams) -> list[lsp.Location]:
        return list(
            map(
                server.get_location,
                navigation.find_definitions(*server.resolve_position(params.text_document.uri, params.position)),
            )
        )

    @server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=["."]))
    def handle_completion(params: lsp.CompletionParams) -> lsp.CompletionList:
        return lsp.CompletionList(
            False, completion.get_completions(*server.resolve_position(params.text_document.uri, params.position))
        )

    @server.feature(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpOptions(trigger_characters=["(", "<", ","]))
    def handle_signature_help(params: lsp.SignatureHelpParams) -> lsp.SignatureHelp | None:
        use_label_offsets = server.has_client_capability(
            "text_document.signature_help.signature_information.parameter_information.label_offset_support"
        )
        return signatures.build_signature_help(
            *server.resolve_position(params.text_document.uri, params.position), use_label_offsets
        )

    @server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    def handle_document_symbols(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
        analysis, _ = server.resolve_position(params.text_document.uri, lsp.Position(0, 0))
        return outline.build_document_symbols(analysis.declarations, analysis.source, server.position_converter)

    @server.feature(lsp.TEXT_DOCUMENT_CODE_ACTION, lsp.CodeActionOptions([lsp.CodeActionKind.QuickFix]))
    def handle_code_action(params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
        return server.build_quick_fixes(params)
