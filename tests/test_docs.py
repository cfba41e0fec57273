"""Checks that every example in the manual runs and that every relative link resolves."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lockframework import load_settings
from lockframework.embedded_server import EmbeddedServer

PROJECT_ROOT = Path(__file__).parent.parent
PAGES = [*sorted(PROJECT_ROOT.glob("*.md")), *sorted(PROJECT_ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text())


def find_pages_with_language(language):
    pages = [page for page in PAGES if page.name != "api.md"]  # Its code blocks are signatures.
    return [
        pytest.param(page, id=page.name) for page in pages if extract_code_blocks(page, language)
    ]


@pytest.mark.parametrize("page", find_pages_with_language("python"))
def test_python_examples_of_page_run_in_order(page, tmp_path):
    script_path = tmp_path / "test_page.py"
    script_path.write_text(source := "\n\n".join(extract_code_blocks(page, "python")))
    runner_args = ["-m", "pytest", "-p", "no:cacheprovider"] if "def test_" in source else []
    with EmbeddedServer() as server:
        environment = os.environ | {"LOCKFRAMEWORK_REDIS_URL": server.url}
        command = [sys.executable, *runner_args, script_path]
        result = subprocess.run(
            command, cwd=PROJECT_ROOT, env=environment, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", find_pages_with_language("yaml"))
def test_yaml_examples_of_page_load_as_settings(page, tmp_path):
    for block in extract_code_blocks(page, "yaml"):
        redis_section = "" if "redis:" in block else "redis: {host: example}\n"
        (config_path := tmp_path / "application.yml").write_text(redis_section + block)
        assert load_settings(config_path).redis.host


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ], path
