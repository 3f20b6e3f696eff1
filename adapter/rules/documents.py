"""Finds the rules in a YAML file, bare or inside a ConfigMap, as nodes that still know their lines."""

import re
from pathlib import Path
from typing import BinaryIO

import yaml

from adapter.rules.problems import Report

MAX_FILE_BYTES = 2 * 2**20
MAX_DEPTH = 64

_SECTIONS = re.compile(r"""^\s*["']?(rules|externalRules|resourceRules)["']?\s*:""", re.MULTILINE | re.IGNORECASE)
_HELM_RULE_KEYS = {"default", "custom", "external", "resource", "existing"}
_HELM_TOP_KEYS = {"prometheus", "prometheus-adapter", "image", "replicas", "extraArguments", "logLevel"}


def read_bytes(report: Report, stream: BinaryIO | None = None) -> bytes:
    try:
        with stream or Path(report.file).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise report.fatal(0, f"cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise report.fatal(0, f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return content


def compose(content: bytes | str, report: Report, first_line: int = 1) -> list[yaml.Node]:
    """The documents that are not empty."""
    try:
        depth = 0
        # The composer recurses in native code, so the depth is checked first.
        for event in yaml.parse(content, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise report.fatal(
                    getattr(event.start_mark, "line", 0) + first_line, f"nests deeper than {MAX_DEPTH} levels"
                )
        return [node for node in yaml.compose_all(content, yaml.CSafeLoader) if not is_null(node)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        cause = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            cause += f" {error.context} that starts on line {error.context_mark.line + first_line}"
        raise report.fatal(line + first_line, cause + _yaml_hint(str(error.problem), content, line)) from None
    except yaml.reader.ReaderError as error:
        raise report.fatal(0, f"is not UTF-8 text: {error.reason} at byte {error.position}") from None


def _yaml_hint(problem: str, content: bytes | str, line: int) -> str:
    text = content if isinstance(content, str) else content.decode(errors="replace")
    nearby = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
    if "\xa0" in nearby:
        return "; replace the no-break space, which text copied from a page can have"
    if "```" in nearby:
        return "; remove the ``` of the Markdown code block"
    if "expected key" in problem or "mapping values" in problem or "expected ','" in problem:
        return "; check the indentation, and put a query that holds quotes or braces in single quotes"
    return "; indent with spaces, not tabs" if "cannot start any token" in problem or "tab" in problem else ""


def is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}


def find_rules(content: bytes, report: Report) -> tuple[yaml.Node | None, int]:
    """The node that holds the rules, and the line of the file at which its line numbers start."""
    documents, first_line = compose(content, report), 1
    if documents and "kind" in entries(documents[0]):
        payload = _configmap_payload(documents, report)
        first_line = payload.start_mark.line + (2 if payload.style in ("|", ">") else 1)
        documents = compose(payload.value, report, first_line)
    if not documents:
        return None, first_line
    _refuse_helm_values(documents[0], report, first_line)
    if len(documents) > 1:
        line = documents[1].start_mark.line + first_line
        report.lines[("---",)] = line
        report.warn(("---",), "only the first YAML document is read; this one and any later are ignored")
    return documents[0], first_line


def _configmap_payload(documents: list[yaml.Node], report: Report) -> yaml.ScalarNode:
    payloads = [
        value
        for document in map(entries, documents)
        if "kind" in document and document["kind"].value == "ConfigMap"
        for value in entries(document.get("data")).values()
        if isinstance(value, yaml.ScalarNode) and _SECTIONS.search(value.value)
    ]
    if not payloads:
        raise report.fatal(1, "is a Kubernetes manifest, but holds no ConfigMap with rules")
    if len(payloads) > 1:
        raise report.fatal(payloads[1].start_mark.line + 1, "holds a second set of rules; keep one in a file")
    return payloads[0]


def _refuse_helm_values(document: yaml.Node, report: Report, first_line: int) -> None:
    top = entries(document)
    if _HELM_RULE_KEYS.intersection(entries(top.get("rules"))) or _HELM_TOP_KEYS.intersection(top):
        raise report.fatal(
            document.start_mark.line + first_line,
            "these are Helm values, not a rule file. Pass the ConfigMap that `helm template` renders from them, "
            "or move rules.custom to rules, rules.external to externalRules and rules.resource to resourceRules",
        )
