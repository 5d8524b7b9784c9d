import re
import sys
from pathlib import Path

import plait
import pytest
from ranks import PLAIT, command, finish, lines_of, output_of

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    "name", ["real_weights", "tensor_parallel_mlp", "sequence_parallel_mlp", "expert_parallel_moe"]
)
def test_an_example_matches_float64(name, ranks):
    script = ROOT / "examples" / f"{name}.py"
    done = finish([*PLAIT, "run", "-n", str(ranks), "--", sys.executable, script], timeout=280)
    assert lines_of(done)[0].startswith(f"{ranks} ranks match float64")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    done = finish([sys.executable, "page.py"], timeout=280)
    assert done.returncode == 0, done.stderr


def test_the_docs_and_info_show_the_support_table_as_it_is():
    assert output_of(command("info")).endswith(plait.support_table())
    assert plait.support_table() in (ROOT / "docs" / "collectives.md").read_text()
