"""MkDocs hooks that bring the pages and examples from outside docs/ into the site, and mend the links to them."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    pages = {
        name: (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
    }
    pages["LICENSE.md"] = f"# Licence\n\n```text\n{(ROOT / 'LICENSE').read_text(encoding='utf-8')}```\n"
    pages["examples/index.md"] = "# Examples\n\n"
    for file in sorted(ROOT.glob("examples/[!_]*.*")):
        language = "python" if file.suffix == ".py" else file.suffix[1:]
        pages[f"examples/{file.name}.md"] = f"# {file.name}\n\n```{language}\n{file.read_text(encoding='utf-8')}```\n"
        pages["examples/index.md"] += f"- [{file.name}]({file.name}.md)\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\]\((\.\./|docs/)", "](", markdown).replace("](examples)", "](examples/index.md)")
    return re.sub(r"\]\((LICENSE|examples/\w+\.(?!md)\w+)\)", r"](\1.md)", markdown)
