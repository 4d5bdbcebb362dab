"""The manual builds as a site that works from a folder, and whatever points to one of its pages finds it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, new_page

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FOLDERS = ["reward_managers", "hydra_plugins", "configs", "recipes", "benchmarks", "requirements"]
SUFFIXES = {".py", ".md", ".yaml", ".txt", ".html", ".js", ".sh"}
FILES = [ROOT / "Makefile", *ROOT.glob("*.md")]
FILES += [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in SUFFIXES]
POINTER = re.compile(r'(?:"([\w ]+)" in )?(?<![\w-])docs/([\w/-]+)\.md(?:#([\w-]+))?')


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def build(folder, *flags):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", folder, *flags]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site's földer")
    done = build(folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("link", ["nowhere.md", "#nowhere"])
def test_a_broken_link_fails_the_build(link, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text(f"# Home\n\n[A link]({link})\n")
    (tmp_path / "mkdocs.yml").write_text(f"INHERIT: {ROOT / 'mkdocs.yml'}\nnav: [index.md]\n")
    done = build(tmp_path / "site", "--config-file", tmp_path / "mkdocs.yml")
    assert done.returncode == 1 and f"'{link}'" in done.stderr, done.stderr


def test_every_pointer_to_a_page_finds_it(site):
    pointers = {
        (str(path.relative_to(ROOT)), page, anchor or anchor_of(heading))
        for path in FILES
        for heading, page, anchor in POINTER.findall(path.read_text("utf-8"))
    }

    def is_there(page, anchor):
        built = site / f"{page}.html"
        return built.exists() and (not anchor or f' id="{anchor}"' in built.read_text("utf-8"))

    assert any(name.startswith("reward_managers") for name, _, _ in pointers)
    lost = [f"{name}: docs/{page}.md#{anchor}" for name, page, anchor in pointers if not is_there(page, anchor)]
    assert not lost, "\n".join(sorted(lost))


def test_links_outside_the_site_lead_somewhere():
    for path in (path for path in FILES if path.suffix == ".md"):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text("utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = path.parent / file if file else path
            assert target.exists(), (path, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in map(anchor_of, headings), (path, file)


def test_no_page_loads_anything_from_a_host(site):
    remote = re.compile(r"""<(?!a )\w+ [^>]*\b(?:src|href)=["']?(?:https?:)?//[^>]*""")
    assert [tag for built in site.rglob("*.html") for tag in remote.findall(built.read_text("utf-8"))] == []


def test_pages_and_search_work_from_a_folder_with_no_network(site):
    with chromium() as browser, new_page(browser) as page:
        requests, failures = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("requestfailed", lambda request: "ABORTED" in request.failure or failures.append(request.url))
        page.goto((site / "index.html").as_uri())
        page.locator("article").get_by_role("link", name="Watch a run").click()
        expect(page.locator("article img")).not_to_have_js_property("naturalWidth", 0)
        page.get_by_role("textbox", name="Search").press_sequentially("rounding_digits")
        page.locator('.md-search-result a[href*="reference/verifiers.html"][href$="#math"]').click()
        expect(page.locator("article li", has_text="rounding_digits")).to_be_in_viewport()

    assert any(url.endswith("search_index.js") for url in requests)
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
    assert failures == []
