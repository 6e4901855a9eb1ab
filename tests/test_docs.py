"""The manual's examples run, its commands parse, its links lead somewhere, and it names everything public."""

import os
import re
import shlex
import textwrap
from pathlib import Path
from unittest import mock

import click
import pytest

import streamsketch as ss
from streamsketch import estimators
from streamsketch.api.decompositions import Tuning
from streamsketch.cli import program

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


def blocks(page, *languages):
    """Yield the code blocks, padded so that their line numbers are the page's."""
    text = page.read_text("utf-8")
    for match in FENCE.finditer(text):
        if match[2] in languages:
            yield "\n" * text.count("\n", 0, match.start(3)) + textwrap.dedent(match[3])


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with mock.patch.dict(os.environ):  # a LocalCluster changes it
        for block in blocks(page, "python"):
            exec(compile(block, page, "exec"), namespace)


@every_page
def test_commands_have_only_options_that_exist(page):
    for block in blocks(page, "sh", "bash", "console"):
        for line in re.findall(r"^(?:\$ )?streamsketch ([a-z].*)", block.replace("\\\n", " "), re.MULTILINE):
            name, *arguments = shlex.split(line.partition(" | ")[0], comments=True)
            command = program.commands[name]
            command.make_parser(click.Context(command)).parse_args(arguments)


@every_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", FENCE.sub("", page.read_text("utf-8")))
    assert not [target for target in targets if not (page.parent / target).exists()]


def unmentioned(names, page):
    return set(names) - set(re.findall(r"[\w-]+", (ROOT / "docs" / page).read_text("utf-8")))


def test_the_api_page_has_every_public_name_and_option():
    bounds = [
        name
        for name, value in vars(ss.bounds).items()
        if getattr(value, "__module__", "") == ss.bounds.__name__
    ]
    parameters = [*estimators.PCA().get_params(), *estimators.TruncatedSVD().get_params()]
    names = [*ss.__all__, *estimators.__all__, *Tuning.__annotations__, *bounds, *parameters]
    assert not unmentioned([name for name in names if not name.startswith("_")], "api.md")


def test_the_command_line_page_has_every_command_and_option():
    options = [o for c in program.commands.values() for p in c.params for o in p.opts if o.startswith("--")]
    assert not unmentioned([*program.commands, *options], "command-line.md")
