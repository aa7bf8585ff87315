const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: vscode.workspace.getConfiguration("coopc").get("path"), args: ["lsp"] };
  client = new LanguageClient("coopc", "coopc", server, { documentSelector: [{ language: "slang" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
