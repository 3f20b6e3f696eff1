import json

import pytest

from adapter.cli.main import main

CLEAN = """\
rules:
- seriesQuery: hits_total
  name: {matches: "(.*)_total", as: "${1}_x"}
  resources: {template: <<.Resource>>}
  metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
"""
USAGE = """\
resourceRules:
  window: 1m
  cpu: &both
    containerLabel: container
    containerQuery: &query sum by (<<.GroupBy>>) (rate(a{<<.LabelMatchers>>}[5m]))
    nodeQuery: *query
    resources: {template: <<.Resource>>}
  memory: *both
"""


@pytest.fixture
def check(tmp_path, capsys):
    def check(text, *arguments):
        (tmp_path / "rules.yaml").write_text(text)
        return main(["check", str(tmp_path / "rules.yaml"), *arguments]), capsys.readouterr().out

    return check


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (CLEAN.replace("[2m]))", "[2m])"), 5, "does not parse as PromQL"),
        (CLEAN.replace("<<.LabelMatchers>>", ""), 5, "has no <<.LabelMatchers>>"),
        (CLEAN.replace("by (<<.GroupBy>>)", ""), 5, "has no <<.GroupBy>>"),
        (CLEAN.replace(".Series", ".Serie"), 5, "its fields are .Series"),
        (CLEAN + CLEAN.removeprefix("rules:\n"), 6, "gives hits_x, as rules[0] on line 2 does"),
        (CLEAN.replace("${1}_x", "$1_x"), 3, "write ${1}_x"),
        (
            CLEAN.replace("rules", "externalRules").replace("{template: <<.Resource>>}", "{}"),
            4,
            "no label to namespace",
        ),
        (CLEAN.replace('"${1}_x"', r"\1_x"), 3, "write ${1}"),
        (CLEAN.replace("<<.Series>>", "{{.Series}}"), 5, "between << and >>"),
        (CLEAN.replace("sum by", "sum\xa0by"), 5, "it has a no-break space"),
        (CLEAN.replace("template: <<.Resource>>", "overrides: {a: {group: apps/v1, resource: b}}"), 4, "its version"),
        (USAGE, 2, "is 1m0s but the CPU query covers 5m0s"),
    ],
    ids=lambda each: str(each)[-25:],
)
def test_a_warning_fails_only_a_strict_check(check, text, line, words):
    code, shown = check(text)
    assert code == 0 and f"rules.yaml:{line}: warning: " in shown and words in shown
    assert check(text, "--strict")[0] == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"```yaml\n{CLEAN}```\n", "Markdown code block"),
        (CLEAN.replace("seriesQuery: ", "seriesQuery:\xa0"), "no-break space"),
        (CLEAN.replace("  name", "\tname"), "not tabs"),
    ],
    ids=["fence", "no-break space", "tab"],
)
def test_pasted_text_is_refused_with_its_cause(check, text, words):
    code, shown = check(text)
    assert code == 1 and words in shown


def test_exit_codes_and_json(check):
    assert check(CLEAN, "--strict") == (0, "1 file: 0 errors, 0 warnings.\n")
    code, shown = check("rules: []\nrule: []", "-o", "json")
    [problem] = json.loads(shown)["files"][0]["problems"]
    assert (code, problem["line"], problem["severity"]) == (1, 2, "error")
    assert (check(CLEAN, "absent.yaml")[0], check(CLEAN, ".")[0]) == (2, 2)


@pytest.mark.parametrize(
    ("number", "words"),
    [
        ("010", "maps no label to a resource"),
        ("013", "does not parse as PromQL"),
        ("014", "maps no label to namespace"),
        ("018", "rejects envoy_cluster_upstream_rq"),
    ],
)
def test_real_users_broken_rules(shared, check, number, words):
    [file] = (shared / "rule-files").glob(f"{number}-*.yaml")
    code, shown = check(file.read_text(), "--strict")
    assert code == 1 and words in shown
