import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_of(page):
    found = (link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link)
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in found]


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links_of(PAGES[0])}


def test_the_generated_pages_are_up_to_date():
    program = Path(os.environ.get("TROUPE_BUILD", ROOT / "build")) / "bin/troupe"
    stale = "print(*(file for file, text in pages(sys.argv[1]).items() if file.read_text() != text), end='')"
    command = [sys.executable, "-Bc", f"import sys; from tools.reference import pages; {stale}", program]
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    assert subprocess.check_output(command, cwd=ROOT, env=variables, text=True) == "", "run ./dev docs"
